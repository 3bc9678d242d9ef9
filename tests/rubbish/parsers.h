/* The decoders of what people type and pass around. What they decode is never dialled. */
#ifndef TESTS_RUBBISH_PARSERS_H
#define TESTS_RUBBISH_PARSERS_H

#include "test.h"

typedef void input_taker(const uint8_t *bytes, size_t size);

/* Each takes any bytes, and checks what must hold for them. */
input_taker try_address, try_address_text, try_settings;

/* Each hands @take inputs that are accepted. */
void seed_address(input_taker *take), seed_address_text(input_taker *take),
	seed_settings(input_taker *take);

#endif
