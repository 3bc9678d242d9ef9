#include "core/base/quantity.h"

/* Further digits after the point are ignored. */
#define FRACTION_SCALE_MAX UINT64_C(1000000000000000000)

struct unit {
	const char *spellings;
	uint64_t factor;
};

static const struct unit size_units[] = {
	{",b,byte,bytes", 1},
	{"k,ki,kb,kib", UINT64_C(1) << 10},
	{"m,mi,mb,mib", UINT64_C(1) << 20},
	{"g,gi,gb,gib", UINT64_C(1) << 30},
	{"t,ti,tb,tib", UINT64_C(1) << 40},
	{0},
};

static const struct unit duration_units[] = {
	{"ns,nsec", 1},
	/* With the micro sign, and with the Greek letter that looks the same. */
	{"us,usec,\u00b5s,\u03bcs", WEFT_US},
	{"ms,msec", WEFT_MS},
	{"s,sec,secs,second,seconds", WEFT_SECOND},
	{"m,min,mins,minute,minutes", 60 * WEFT_SECOND},
	{"h,hr,hour,hours", 3600 * WEFT_SECOND},
	{"d,day,days", 86400 * WEFT_SECOND},
	{0},
};

/* Takes the longest start of @rest whose characters are all digits and points, or all others. */
static struct weft_text take_run(struct weft_text *rest, bool numeric)
{
	size_t length = 0;

	while (length < rest->length && !!strchr("0123456789.", rest->at[length]) == numeric)
		length++;
	struct weft_text run = weft_text_trim(rest->at, length);

	*rest = (struct weft_text){rest->at + length, rest->length - length};
	return run;
}

/* Rounds down. strtod() would follow the locale, and lose the low bits of a large size. */
static bool multiply(struct weft_text number, uint64_t factor, uint64_t *product)
{
	const char *point = memchr(number.at, '.', number.length);
	uint64_t whole = 0, fraction = 0, scale = 1;

	/* Half a byte means nothing, and "1.000" may have been meant as a thousand. */
	if (number.length == !!point || (point && factor == 1))
		return false;
	for (const char *at = number.at; at < number.at + number.length; at++) {
		if (at == point)
			continue;
		if (*at == '.')
			return false;
		if (!point || at < point) {
			if (__builtin_mul_overflow(whole, 10, &whole) ||
			    __builtin_add_overflow(whole, *at - '0', &whole))
				return false;
		} else if (scale < FRACTION_SCALE_MAX) {
			fraction = 10 * fraction + (uint64_t)(*at - '0');
			scale *= 10;
		}
	}
	__extension__ unsigned __int128 part = fraction;

	return !__builtin_mul_overflow(whole, factor, product) &&
	       !__builtin_add_overflow(*product, (uint64_t)(part * factor / scale), product);
}

/* Takes a number and its unit off @rest. */
static bool take_term(struct weft_text *rest, const struct unit *units, uint64_t *value)
{
	struct weft_text number = take_run(rest, true);
	struct weft_text name = take_run(rest, false);

	for (; units->factor; units++)
		if (weft_text_find(name, units->spellings) >= 0)
			return multiply(number, units->factor, value);
	return false;
}

bool weft_parse_size(struct weft_text text, uint64_t *size)
{
	return take_term(&text, size_units, size) && !text.length;
}

bool weft_parse_duration(struct weft_text text, uint64_t *nanoseconds)
{
	uint64_t term;
	uint32_t zero;

	*nanoseconds = 0;
	if (weft_text_to_number(text, 0, &zero))
		return true;
	do {
		if (!take_term(&text, duration_units, &term) ||
		    __builtin_add_overflow(*nanoseconds, term, nanoseconds))
			return false;
	} while (text.length);
	return true;
}
