#include "api/call.h"

#include <unistd.h>

int weft_struct_in(void *ours, size_t our_size, const void *theirs, size_t their_size)
{
	memset(ours, 0, our_size);
	if (!theirs)
		return 0;
	for (size_t i = our_size; i < their_size; i++)
		if (((const char *)theirs)[i])
			return weft_fail(-E2BIG, "a struct sets a field that weft %s does not have",
					 weft_version());
	memcpy(ours, theirs, weft_min(our_size, their_size));
	return 0;
}

void weft_struct_out(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
	memset(theirs, 0, their_size);
	memcpy(theirs, ours, weft_min(our_size, their_size));
}

int weft_explain_not_driver(const struct weft_reactor *reactor)
{
	if (weft_reactor_is_inherited(reactor))
		return weft_fail_forked();
	if (weft_thread_is_foreign(reactor))
		return weft_fail(-EBUSY,
				 "a progress thread drives the reactor; take completions by "
				 "callback or from a weft_queue");
	return weft_fail(-EDEADLK, "%s", weft_status_text(-EDEADLK));
}

const char *weft_version(void)
{
	return WEFT_VERSION;
}

const char *weft_last_error(void)
{
	return weft_error_text();
}

const char *weft_strerror(int status)
{
	return weft_status_text(status);
}

int weft_setting_query_sized(unsigned index, struct weft_setting_info *info, size_t size)
{
	struct weft_setting_info ours;

	WEFT_REQUIRE(info);
	int err = weft_settings_describe(index, environ, &ours);

	if (!err)
		weft_struct_out(info, size, &ours, sizeof(ours));
	return err;
}
