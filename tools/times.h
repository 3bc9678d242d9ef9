/* Times on a command line. The library reads them, so they are written as in its settings. */
#ifndef TOOLS_TIMES_H
#define TOOLS_TIMES_H

#include <stdint.h>
#include <weft.h>

#define TIMEOUT_VARIABLE "WEFT_CONNECT_TIMEOUT"

struct weft_setting_info timeout_setting(void);
/* Leaves @text in TIMEOUT_VARIABLE. Returns 0 once it has printed a usage error. */
uint64_t parse_time_option(const char *command, const char *option, const char *text);

#endif
