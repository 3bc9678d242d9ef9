/* Writes one JSON object to the standard output, as one line. A NULL key is an array's element. */
#ifndef TOOLS_JSON_H
#define TOOLS_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* @bracket is '{' or '[', and then '}' or ']'. Closing the outermost ends the line. */
void json_open(const char *key, char bracket);
void json_close(char bracket);

/* NULL and NAN are null. */
void json_text(const char *key, const char *text);
void json_real(const char *key, double number);
void json_count(const char *key, uint64_t count);
void json_flag(const char *key, bool flag);

/* In quotes, with every byte but printable ASCII escaped. */
static inline void print_json_text(const char *text)
{
	putchar('"');
	for (const unsigned char *at = (const unsigned char *)text; at && *at; at++)
		printf(*at >= ' ' && *at <= '~' && !strchr("\"\\", *at) ? "%c" : "\\u%04x", *at);
	putchar('"');
}

#endif
