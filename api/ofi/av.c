/* Address vectors. Both types are a weft table, and an fi_addr_t is a peer id. */
#include <inttypes.h>
#include <stdio.h>

#include "provider.h"

#define INSERT_FLAGS (FI_MORE | FI_SYNC_ERR)

struct ofi_av_slot {
	size_t insertions;         /* The address stays until removed as often. */
	struct weft_address *name; /* If it was inserted by node and service. */
};

static struct ofi_av_slot *slot_of(struct ofi_av *av, fi_addr_t address)
{
	return address < av->slot_count && av->slots[address].insertions ? &av->slots[address]
									 : NULL;
}

static int unknown(fi_addr_t address)
{
	return ofi_fail(-FI_EINVAL, FI_LOG_AV, "address %#" PRIx64 " is not in the vector\n",
			address);
}

static bool reach(struct ofi_av *av, weft_peer_id id)
{
	if (id < av->slot_count)
		return true;
	size_t count = 2 * (size_t)id + 64;
	struct ofi_av_slot *slots = reallocarray(av->slots, count, sizeof(*slots));

	if (!slots)
		return false;
	memset(slots + av->slot_count, 0, (count - av->slot_count) * sizeof(*slots));
	av->slots = slots;
	av->slot_count = count;
	return true;
}

/* weft gives a name a new id each time, and then refuses to use the second. */
static bool find_name(const struct ofi_av *av, const struct weft_address *name, weft_peer_id *id)
{
	for (*id = 0; *id < av->slot_count; ++*id)
		if (av->slots[*id].name && !memcmp(av->slots[*id].name, name, sizeof(*name)))
			return true;
	return false;
}

static int insert_one(struct ofi_av *av, const struct weft_address *address, weft_peer_id *id)
{
	const char *text = ofi_name_text(address);
	struct weft_address *name = NULL;

	if (text && find_name(av, address, id)) {
		av->slots[*id].insertions++;
		return 0;
	}
	int err = text ? weft_table_insert_name(av->table, text, ofi_key(), id)
		       : weft_table_insert(av->table, address, id);

	if (err)
		return ofi_result(err, FI_LOG_AV);
	if (!reach(av, *id) || (text && !(name = malloc(sizeof(*name))))) {
		weft_table_remove(av->table, *id);
		return -FI_ENOMEM;
	}
	if (name)
		*name = *address;
	av->slots[*id].name = name;
	av->slots[*id].insertions++;
	return 0;
}

static int av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *out,
		     uint64_t flags, void *context)
{
	struct ofi_av *av = (struct ofi_av *)fid;
	int inserted = 0;

	if (flags & ~INSERT_FLAGS)
		return ofi_fail(-FI_EBADFLAGS, FI_LOG_AV, "flags %#llx are not supported\n",
				flags & ~INSERT_FLAGS);
	if ((count && !addresses) || ((flags & FI_SYNC_ERR) && !context))
		return ofi_fail(-FI_EINVAL, FI_LOG_AV,
				"the addresses or the error array are NULL\n");
	ofi_enter(av->domain);
	for (size_t i = 0; i < count; i++) {
		weft_peer_id id;
		int err = insert_one(av, (const struct weft_address *)addresses + i, &id);

		if (out)
			out[i] = err ? FI_ADDR_NOTAVAIL : id;
		if (flags & FI_SYNC_ERR)
			((int *)context)[i] = -err;
		inserted += !err;
	}
	return (int)ofi_leave(av->domain, inserted);
}

static int av_insert_service(struct fid_av *fid, const char *node, const char *service,
			     fi_addr_t *out, uint64_t flags, void *context)
{
	struct weft_address address;
	int err;

	if (node && !service)
		err = ofi_result(weft_address_parse(node, &address), FI_LOG_AV);
	else if ((err = ofi_name_make(node, service, 0, &address)))
		err = ofi_fail(-FI_EADDRNOTAVAIL, FI_LOG_AV,
			       "the node or the service is unknown\n");
	if (err && out)
		*out = FI_ADDR_NOTAVAIL;
	return err ? err : av_insert(fid, &address, 1, out, flags, context);
}

static int remove_one(struct ofi_av *av, fi_addr_t address)
{
	struct ofi_av_slot *slot = slot_of(av, address);

	if (!slot)
		return unknown(address);
	if (--slot->insertions)
		return 0;
	free(slot->name);
	slot->name = NULL;
	return ofi_result(weft_table_remove(av->table, (weft_peer_id)address), FI_LOG_AV);
}

static int av_remove(struct fid_av *fid, fi_addr_t *addresses, size_t count, uint64_t flags)
{
	struct ofi_av *av = (struct ofi_av *)fid;
	int first = 0;

	if (flags)
		return ofi_fail(-FI_EBADFLAGS, FI_LOG_AV, "a removal takes no flags\n");
	/* Releasing the lock itself wakes the threads that sleep for what the turn below brings. */
	ofi_lock_take(&av->domain->lock);
	for (size_t i = 0; i < count; i++) {
		int err = remove_one(av, addresses[i]);

		first = first ? first : err;
	}
	/* A turn tells the endpoints, which frees the ids: the next insertion must reuse them. */
	ofi_progress(av->domain);
	return (int)ofi_leave(av->domain, first);
}

static int av_lookup(struct fid_av *fid, fi_addr_t address, void *out, size_t *size)
{
	struct ofi_av *av = (struct ofi_av *)fid;
	struct weft_address found;
	int err = 0;

	ofi_enter(av->domain);
	const struct ofi_av_slot *slot = slot_of(av, address);

	if (!slot)
		err = unknown(address);
	else if (slot->name)
		found = *slot->name;
	else
		err = ofi_result(weft_table_lookup(av->table, (weft_peer_id)address, &found),
				 FI_LOG_AV);
	if (!err)
		ofi_address_out(&found, out, size);
	return (int)ofi_leave(av->domain, err);
}

static const char *av_straddr(struct fid_av *fid, const void *address, char *out, size_t *size)
{
	const char *text = ofi_name_text(address);
	char own[WEFT_ADDRESS_TEXT_SIZE];

	(void)fid;
	if (!text)
		text = weft_address_format(address, own) ? "a damaged address" : own;
	*size = (size_t)snprintf(out, out ? *size : 0, "%s", text) + 1;
	return out;
}

static int av_close(struct fid *fid)
{
	struct ofi_av *av = (struct ofi_av *)fid;
	struct ofi_domain *domain = av->domain;

	ofi_enter(domain);
	if (av->endpoints)
		return (int)ofi_leave(
			domain, ofi_fail(-FI_EBUSY, FI_LOG_AV, "an endpoint still uses it\n"));
	for (size_t i = 0; i < av->slot_count; i++)
		free(av->slots[i].name);
	free(av->slots);
	weft_table_close(av->table);
	free(av);
	domain->children--;
	return (int)ofi_leave(domain, 0);
}

static struct fi_ops fid_ops = OFI_FID_OPS(av_close, OFI_UNSUPPORTED, OFI_UNSUPPORTED);

static struct fi_ops_av ops = {
	.size = sizeof(ops),
	.insert = av_insert,
	.insertsvc = av_insert_service,
	.insertsym = OFI_UNSUPPORTED,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	.av_set = OFI_UNSUPPORTED,
};

int ofi_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **out,
		void *context)
{
	if (!attr || attr->type > FI_AV_TABLE)
		return ofi_fail(-FI_EINVAL, FI_LOG_AV, "the attributes are NULL, or of no type\n");
	if (attr->name || (attr->flags & ~FI_SYMMETRIC))
		return ofi_fail(-FI_ENOSYS, FI_LOG_AV,
				"a vector cannot be named, and takes no flag but FI_SYMMETRIC\n");
	struct ofi_av *av = calloc(1, sizeof(*av));

	if (!av || weft_table_open(&av->table)) {
		free(av);
		return -FI_ENOMEM;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->fid = (struct fid_av){{FI_CLASS_AV, context, &fid_ops}, &ops};
	av->domain = (struct ofi_domain *)domain;
	ofi_domain_adopt(av->domain);
	*out = &av->fid;
	return 0;
}
