/* Slices of text that people typed. */
#ifndef WEFT_CORE_BASE_TEXT_H
#define WEFT_CORE_BASE_TEXT_H

#include <string.h>

#include "core/base/base.h"

struct weft_text {
	const char *at;
	size_t length;
};

/* For "%.*s". */
#define WEFT_TEXT_ARGS(text) (int)weft_min((text).length, 200), (text).at

/* Not the locale's idea of case: in Turkish, "I" is not the capital of "i". */
static inline char weft_lower(char letter)
{
	return (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
}

static inline struct weft_text weft_text_trim(const char *at, size_t length)
{
	while (length && strchr(" \t\r\n", *at))
		at++, length--;
	while (length && strchr(" \t\r\n", at[length - 1]))
		length--;
	return (struct weft_text){at, length};
}

static inline struct weft_text weft_text_of(const char *string)
{
	return weft_text_trim(string, strlen(string));
}

/* Case does not matter. */
static inline bool weft_texts_equal(struct weft_text a, struct weft_text b)
{
	if (a.length != b.length)
		return false;
	for (size_t i = 0; i < a.length; i++)
		if (weft_lower(a.at[i]) != weft_lower(b.at[i]))
			return false;
	return true;
}

static inline bool weft_text_is(struct weft_text text, const char *word)
{
	return weft_texts_equal(text, (struct weft_text){word, strlen(word)});
}

/* Decimal digits, and nothing else. */
static inline bool weft_text_to_number(struct weft_text text, uint32_t max, uint32_t *value)
{
	uint64_t number = 0;

	for (size_t i = 0; i < text.length; i++) {
		if (text.at[i] < '0' || text.at[i] > '9')
			return false;
		number = 10 * number + (uint64_t)(text.at[i] - '0');
		if (number > max)
			return false;
	}
	*value = (uint32_t)number;
	return text.length;
}

/* Takes what stands before the first of @separators off @rest. */
static inline struct weft_text weft_text_cut(struct weft_text *rest, const char *separators)
{
	const char *start = rest->at;
	size_t length = 0;

	while (length < rest->length && !strchr(separators, start[length]))
		length++;
	size_t taken = weft_min(length + 1, rest->length);

	*rest = weft_text_trim(start + taken, rest->length - taken);
	return weft_text_trim(start, length);
}

/* The index of @text among @words, which have commas between them; or -1. */
static inline int weft_text_find(struct weft_text text, const char *words)
{
	struct weft_text rest = weft_text_of(words);

	for (int index = 0; rest.length; index++)
		if (weft_texts_equal(text, weft_text_cut(&rest, ",")))
			return index;
	return -1;
}

#endif
