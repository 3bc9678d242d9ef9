/* The message behind an error code, and the log. */
#ifndef WEFT_CORE_BASE_ERROR_H
#define WEFT_CORE_BASE_ERROR_H

#include <stdarg.h>

#include "core/base/base.h"

/*
 * Text from outside must not forge log lines or drive a terminal, so every byte but printable ASCII
 * becomes \xNN. A backslash stays: a message may be quoted in another.
 */
void weft_escape(char *out, size_t size, const char *text);
void weft_format_line(char *line, size_t size, const char *format, va_list arguments);

void weft_error_record(const char *format, ...) WEFT_PRINTF(1) __attribute__((cold));

/* Records why a call is refused, for weft_last_error(), and yields @status. */
#define weft_fail(status, ...)                                                                     \
	({                                                                                         \
		int status_ = (status);                                                            \
		weft_error_record(__VA_ARGS__);                                                    \
		status_;                                                                           \
	})

/* The same for answers such as -EAGAIN, which come too often to be formatted. */
void weft_error_record_plain(const char *literal);

static inline int weft_fail_plain(int status, const char *literal)
{
	weft_error_record_plain(literal);
	return status;
}

/* Reports errno after the system call @what, naming the limit that was hit where one was. */
int weft_fail_errno(const char *what);

static inline int weft_fail_memory(void)
{
	return weft_fail_plain(-ENOMEM, "out of memory");
}

/* A want of descriptors or memory, which may pass. */
static inline bool weft_is_shortage(int err)
{
	return err == -EMFILE || err == -ENFILE || err == -ENOMEM || err == -ENOBUFS ||
	       err == -ETOOMANYREFS || err == -ENOSPC;
}

const char *weft_error_text(void);
const char *weft_status_text(int status);

/* Maps a status that a peer reported onto those that a peer may report. */
int weft_status_from_peer(uint64_t code);

struct weft_log {
	enum weft_log_level level;
	weft_log_callback write;
	void *context;
};

void weft_log(const struct weft_log *log, enum weft_log_level level, const char *format, ...)
	WEFT_PRINTF(3) __attribute__((cold));

#endif
