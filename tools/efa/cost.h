/* A library whose instructions are counted. It has two endpoints, and side 0 sends to side 1. */
#ifndef TOOLS_EFA_COST_H
#define TOOLS_EFA_COST_H

#include "team.h"

#define BURST_MAX 32

const char *subject_version(void);
void subject_open(void);
void subject_close(void);

/* Of eight bytes, with a tag. The send returns false if it has to be tried again. */
bool subject_send(const uint64_t *word, uint64_t tag, bool inject);
void subject_receive(uint64_t *word, uint64_t tag);
/* Makes progress once, and returns how many completions it took. */
int subject_poll(int side);

#endif
