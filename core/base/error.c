#include "core/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define LINE_SIZE 768

static _Thread_local char formatted[LINE_SIZE];
static _Thread_local const char *last_error;

void weft_escape(char *out, size_t size, const char *text)
{
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		bool plain = *at >= ' ' && *at <= '~';
		size_t length = plain ? 1 : strlen("\\x00");

		if (length >= size)
			break;
		if (plain)
			*out = (char)*at;
		else
			snprintf(out, size, "\\x%02x", *at);
		out += length;
		size -= length;
	}
	*out = '\0';
}

void weft_format_line(char *line, size_t size, const char *format, va_list arguments)
{
	/* A copy, so that an argument may be what the line held before. */
	char raw[LINE_SIZE];

	vsnprintf(raw, sizeof(raw), format, arguments);
	weft_escape(line, size, raw);
}

void weft_error_record(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	weft_format_line(formatted, sizeof(formatted), format, arguments);
	va_end(arguments);
	last_error = formatted;
}

void weft_error_record_plain(const char *literal)
{
	last_error = literal;
}

int weft_fail_errno(const char *what)
{
	int code = errno;

	return weft_fail(-code, "%s: %s%s", what, strerror(code),
			 code == EMFILE || code == ETOOMANYREFS ? " (raise ulimit -n)" : "");
}

const char *weft_error_text(void)
{
	return last_error ? last_error : "no error";
}

const char *weft_status_text(int status)
{
	switch (status) {
	case 0:
		return "success";
	case -EAGAIN:
		return "no room now: make progress and try again";
	case -EMSGSIZE:
		return "the message is longer than the buffer or the limit";
	case -ECANCELED:
		return "the operation was cancelled, here or by the peer";
	case -ETIMEDOUT:
		return "the deadline passed";
	case -ECONNRESET:
		return "the peer died or was cut off";
	case -ESHUTDOWN:
		return "the peer closed its endpoint";
	case -ECONNABORTED:
		return "the connection was dropped or the address removed, here or by the peer";
	case -EHOSTUNREACH:
		return "no transport reaches the peer";
	case -EPROTO:
		return "the peer broke the protocol";
	case -EPROTONOSUPPORT:
		return "the peer speaks another version of the protocol (update the older weft)";
	case -EKEYREJECTED:
		return "the peer refused us, or our key or secret";
	case -EEXIST:
		return "the same endpoint is in use under another peer id";
	case -ENOMSG:
		return "no message matches";
	case -EDEADLK:
		return "a callback may not make progress or block";
	case -EFAULT:
		return "a buffer of this transfer is not mapped";
	case -ENOKEY:
		return "the key is wrong, or its region has been deregistered";
	case -EACCES:
		return "permission denied, as when the region was not registered for this kind of "
		       "access";
	case -EOPNOTSUPP:
		return "not supported, such as an atomic on GPU memory, or a native access that "
		       "would have to go by messages";
	case -EINVAL:
		return "invalid argument, such as an atomic's address that is not a multiple of "
		       "its size";
	case -EBUSY:
		return "busy: the buffer, or the object, is still in use";
	case -ERANGE:
		return "the range is not inside the region";
	case -EIO:
		return "a device failed the transfer";
	case -ENOTRECOVERABLE:
		return "the peer is lost or silent, and some of the batch may still land";
	default:
		return strerror(status < 0 ? -status : status);
	}
}

int weft_status_from_peer(uint64_t code)
{
	switch (code) {
	case 0:
	case ECANCELED:
	case ECONNABORTED:
	case ESHUTDOWN:
	case EFAULT:
	case EIO:
		return -(int)code;
	case ETIMEDOUT: /* The deadline or the shortage was the peer's, not ours. */
	case ENOMEM:
		return -ECANCELED;
	default:
		return -EPROTO;
	}
}

void weft_log(const struct weft_log *log, enum weft_log_level level, const char *format, ...)
{
	char line[LINE_SIZE];
	va_list arguments;

	if (level > log->level)
		return;
	va_start(arguments, format);
	weft_format_line(line, sizeof(line), format, arguments);
	va_end(arguments);
	log->write(level, line, log->context);
}
