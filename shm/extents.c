/*
 * Passing the descriptors of GPU memory from cuMemCreate(). The side that maps it asks for them, a
 * few at a time, so none waits in flight at a peer that has no use for it.
 */
#include "shm/extents.h"

#include "shm/sharing.h"

#define EXTENTS_PER_ANSWER 8

/* The side that maps. */

static struct weft_import *first_import(struct weft_list *imports)
{
	return weft_list_first(imports, struct weft_import, link);
}

void weft_shm_ask_for_extents(struct weft_shm_link *link)
{
	if (link->extents.asking || weft_list_empty(&link->extents.imports))
		return;
	link->extents.asking = true;
	link->packets_due |= WEFT_SHM_BIT(WEFT_SHM_WANT_EXTENTS);
	weft_shm_advance_later(link, 0);
}

struct weft_shm_wanted weft_shm_extents_wanted(struct weft_shm_link *link)
{
	const struct weft_vmm_import *next = &first_import(&link->extents.imports)->vmm;

	return (struct weft_shm_wanted){next->handle.base, next->handle.size, next->mapped};
}

static int check_asked(const struct weft_shm_link *link)
{
	return link->extents.asking && !(link->packets_due & WEFT_SHM_BIT(WEFT_SHM_WANT_EXTENTS))
		       ? 0
		       : weft_fail(-EPROTO, "it sent GPU memory that was not asked for");
}

int weft_shm_take_extent(struct weft_shm_link *link, const struct weft_shm_inbox *inbox)
{
	int err = check_asked(link);

	if (!err)
		weft_import_add(first_import(&link->extents.imports), &inbox->packet.extent,
				inbox->fds[0]);
	return err;
}

int weft_shm_take_extents_end(struct weft_shm_link *link, const struct weft_shm_packet *packet)
{
	struct weft_shm_extents *extents = &link->extents;
	int err = check_asked(link);

	if (err)
		return err;
	struct weft_import *import = first_import(&extents->imports);

	if (packet->error)
		weft_import_fail(import, weft_fail(-EIO, "it cannot pass its GPU memory on: %s",
						   strerror((uint8_t)packet->error)));
	/* Imports take turns, so that a huge one does not hold up the others. */
	weft_list_move(weft_import_has_ended(import) ? &extents->ended : &extents->imports,
		       &import->link);
	extents->asking = false;
	weft_shm_ask_for_extents(link);
	return 0;
}

void weft_shm_finish_imports(struct weft_shm_link *link)
{
	while (!weft_list_empty(&link->extents.ended)) {
		struct weft_import *import = first_import(&link->extents.ended);

		weft_import_publish(import);
		/* Accesses that wait for the mapping take it before the cache can evict it. */
		weft_tx_resume(link->base.peer);
		weft_import_free(import);
	}
}

void weft_shm_abandon_imports(struct weft_shm_link *link)
{
	while (!weft_list_empty(&link->extents.imports))
		weft_import_free(first_import(&link->extents.imports));
	while (!weft_list_empty(&link->extents.ended))
		weft_import_free(first_import(&link->extents.ended));
}

/* The owner's side. */

static int pass_extent(struct weft_shm_link *link, int gpu, uint64_t address, uint64_t *size)
{
	struct weft_extent extent;
	int fd = weft_vmm_export(gpu, address, &extent);

	if (fd < 0)
		return fd;
	int err = weft_shm_send_extent(link, &extent, fd);

	weft_fd_close(&fd);
	*size = extent.size;
	return err;
}

/* One goes whatever the endpoint's share is, since the peer has just asked for it. */
static int pass_extents(struct weft_shm_link *link, struct weft_shm_wanted wanted)
{
	int gpu = weft_ipc_find_extents(&link->shm->ipc, wanted.base, wanted.size);

	if (gpu < 0 || wanted.offset >= wanted.size)
		return weft_fail(-ESTALE, "it asked for GPU memory that is no longer shared");
	for (int i = 0; i < EXTENTS_PER_ANSWER && wanted.offset < wanted.size; i++) {
		uint64_t size = 0;

		if (i && !weft_shm_may_pass_file(link->shm))
			break;
		int err = pass_extent(link, gpu, wanted.base + wanted.offset, &size);

		if (err)
			return i ? 0 : err;
		wanted.offset += size;
	}
	return 0;
}

int weft_shm_take_want_extents(struct weft_shm_link *link, const struct weft_shm_packet *packet)
{
	if (link->packets_due & WEFT_SHM_BIT(WEFT_SHM_EXTENTS_END))
		return weft_fail(-EPROTO, "it asked for GPU memory again before the answer");
	int err = pass_extents(link, packet->wanted);

	if (err)
		weft_peer_note(link->base.peer,
			       "shm: a buffer cannot be shared, and is copied instead: %s",
			       weft_error_text());
	link->extents.error = -err;
	link->packets_due |= WEFT_SHM_BIT(WEFT_SHM_EXTENTS_END);
	return 0;
}
