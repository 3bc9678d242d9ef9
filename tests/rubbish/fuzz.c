/* The libFuzzer targets. FUZZ_TARGET chooses one, and FUZZ_SEEDS names a folder for its seeds. */
#include "parsers.h"
#include "victim.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
				 size_t second_size, uint8_t *out, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);

static const struct target {
	const char *name;
	input_taker *parse;
	void (*seed)(input_taker *take);
	const struct wire *wire;
	bool frames_only; /* The link is up, and nothing comes but frames of core/rma. */
} targets[] =
	{
		{"address", try_address, seed_address},
		{"address-text", try_address_text, seed_address_text},
		{"settings", try_settings, seed_settings},
		{"tcp", .wire = &tcp_wire},
		{"shm", .wire = &shm_wire},
		{"frames", .wire = &shm_wire, .frames_only = true},
#ifdef HAVE_EFA
		{"efa", .wire = &efa_wire},
#endif
},
  *target;

static unsigned verbs(void)
{
	return target->frames_only ? FRAME + 1 : target->wire->verbs;
}

static void save(const uint8_t *bytes, size_t size)
{
	static int count;
	char path[4096];

	snprintf(path, sizeof(path), "%s/seed-%d", getenv("FUZZ_SEEDS"), count++);
	FILE *file = fopen(path, "w");

	check(file && fwrite(bytes, 1, size, file) == size);
	check_ok(fclose(file));
}

static void save_script(const struct seed *seed)
{
	size_t kept = 0;

	(void)seed;
	if (play.wire != target->wire)
		return;
	for (size_t i = 0; i < play.count; i++)
		if (play.steps[i].verb < verbs())
			play.steps[kept++] = play.steps[i];
	save((const uint8_t *)play.steps, kept * sizeof(*play.steps));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *name = getenv("FUZZ_TARGET");

	(void)argc, (void)argv;
	for (size_t i = 0; name && i < COUNT(targets); i++)
		if (!strcmp(name, targets[i].name))
			target = &targets[i];
	/* Without a name, this is how .ci/fuzz learns them. */
	for (size_t i = 0; !target && i < COUNT(targets); i++)
		puts(targets[i].name);
	if (!target)
		exit(name != NULL);
	if (!getenv("FUZZ_SEEDS"))
		return 0;
	if (target->seed)
		target->seed(save);
	for (const struct seed *seed = seeds; seed && target->wire; seed = seed->next)
		seed_run(seed, save_script);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	if (target->parse)
		target->parse(bytes, size);
	else
		script_play(target->wire, verbs(), target->frames_only, bytes, size);
	return 0;
}

static void mutate_step(struct step *step, uint64_t *state)
{
	size_t used = STEP_BYTES, width = (size_t)1 << random_below(state, 4);

	while (used > 40 && !step->bytes[used - 1])
		used--;
	uint8_t *field =
		step->bytes + random_below(state, weft_min(used + 16, STEP_BYTES) / width) * width;

	switch (random_below(state, 12)) {
	case 0:
		step->verb = (uint8_t)random_below(state, verbs());
		break;
	case 1:
		step->arg ^= (uint8_t)(1 << random_below(state, 8));
		break;
	case 2:
		step->hurried ^= 1;
		break;
	case 3:
		LLVMFuzzerMutate((uint8_t *)&step->size, sizeof(step->size), sizeof(step->size));
		break;
	case 4:
		memset(field, random_below(state, 2) ? 0xff : 0, width);
		break;
	case 5:
		*field += (uint8_t)(random_below(state, 9) - 4);
		break;
	case 6:
	case 7:
		LLVMFuzzerMutate(step->bytes, used, used);
		break;
	default:
		LLVMFuzzerMutate(field, width, width);
	}
}

/* Steps stay whole: a byte that was put in would turn all the later ones into noise. */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed)
{
	struct step *steps = (struct step *)bytes;
	size_t count = size / sizeof(*steps);
	uint64_t state = seed;

	if (target->parse || !count)
		return LLVMFuzzerMutate(bytes, size, room);
	size_t at = random_below(&state, count), choice = random_below(&state, 10);
	struct step step = steps[random_below(&state, count)];

	if (choice == 0 && at) {
		memmove(steps + at, steps + at + 1, (--count - at) * sizeof(step));
	} else if (choice <= 3 && (count + 1) * sizeof(step) <= room) {
		if (choice == 3)
			step = (struct step){(uint8_t)random_below(&state, verbs())};
		memmove(steps + at + 1, steps + at, (count++ - at) * sizeof(step));
		steps[at + 1] = step;
	} else {
		mutate_step(&steps[at], &state);
	}
	return count * sizeof(step);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
				 size_t second_size, uint8_t *out, size_t room, unsigned seed)
{
	size_t unit = target->parse ? 1 : sizeof(struct step);
	uint64_t state = seed;
	size_t front = weft_min(random_below(&state, first_size / unit + 1) * unit, room);
	size_t skipped = random_below(&state, second_size / unit + 1) * unit;
	size_t back = weft_min(second_size - skipped, room - front);

	memcpy(mempcpy(out, first, front), second + skipped, back);
	return front + back;
}
