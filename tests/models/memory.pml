/*
 * A weak memory, in the manner of aarch64. A model defines THREADS and WORDS, and then uses the
 * operations below with the orders that the C code has.
 *
 * A thread's stores wait in a queue, and reach memory in any order; but one that releases goes after
 * all before it, and two to one word keep their order. A relaxed load may return what the word held
 * at the thread's last acquire. Only a fence, or seq_cst on both, orders a store before a load.
 * A store that reaches memory reaches all threads at once.
 */
#define RELAXED 0
#define ACQUIRE 1
#define RELEASE 2
#define SEQ_CST 7
#define NONE 0 /* For a fence. */

#define DEPTH 4

typedef access {
	byte at;
	byte value;
	byte order;
	bool is_load
}

typedef core {
	access queue[DEPTH];
	byte count;
	byte known[WORDS]
}

byte memory[WORDS];
core cores[THREADS];
hidden byte i_;

#define Q(t, i) cores[t].queue[i]
#define ANY(test, t, x) (test(t, 0, x) || test(t, 1, x) || test(t, 2, x) || test(t, 3, x))
#define STORES_TO(t, i, word) (i < cores[t].count && !Q(t, i).is_load && Q(t, i).at == word)
#define TOUCHES(t, i, word) (i < cores[t].count && Q(t, i).at == word)
#define HAS_ORDER(t, i, wanted) (i < cores[t].count && Q(t, i).order == wanted)
#define PRECEDES(t, i, later) (i < later && Q(t, i).at == Q(t, later).at)
#define MAY_GO(t, i) \
	(i < cores[t].count && (i == 0 || !(Q(t, i).order & RELEASE)) && !ANY(PRECEDES, t, i))
#define MAY_LOAD(t, how) (how != SEQ_CST || !ANY(HAS_ORDER, t, SEQ_CST))

inline set_entry(t, i, word, what, how, loads) {
	Q(t, i).at = word;
	Q(t, i).value = what;
	Q(t, i).order = how;
	Q(t, i).is_load = loads
}

inline perform(t, n) {
	d_step {
		MAY_GO(t, n);
		if
		:: Q(t, n).is_load -> assert(memory[Q(t, n).at] == Q(t, n).value)
		:: else -> memory[Q(t, n).at] = Q(t, n).value
		fi;
		for (i_ : n .. DEPTH - 2) {
			set_entry(t, i_, Q(t, i_ + 1).at, Q(t, i_ + 1).value, Q(t, i_ + 1).order,
				  Q(t, i_ + 1).is_load)
		}
		set_entry(t, DEPTH - 1, 0, 0, 0, false);
		cores[t].count--
	}
}

active [THREADS] proctype queues() {
end:	do
	:: perform(_pid, 0)
	:: perform(_pid, 1)
	:: perform(_pid, 2)
	:: perform(_pid, 3)
	od
}

inline catch_up(t, how) {
	for (i_ : 0 .. WORDS - 1) {
		if
		:: (how & ACQUIRE) && !ANY(STORES_TO, t, i_) -> cores[t].known[i_] = memory[i_]
		:: else
		fi
	}
	skip
}

inline store(t, word, what, how) {
	d_step {
		cores[t].count < DEPTH;
		set_entry(t, cores[t].count, word, what, how, false);
		cores[t].known[word] = what;
		cores[t].count++
	}
}

inline load(t, word, result, how) {
	if
	:: d_step {
		MAY_LOAD(t, how);
		result = (ANY(STORES_TO, t, word) -> cores[t].known[word] : memory[word]);
		cores[t].known[word] = result;
		catch_up(t, how)
	}
	:: d_step { how == RELAXED; result = cores[t].known[word] }
	fi
}

/* A plain load of data. It must be right at the earliest moment that it may happen, and the latest. */
inline expect(t, word, what) {
	d_step {
		cores[t].count < DEPTH;
		assert(cores[t].known[word] == what);
		set_entry(t, cores[t].count, word, what, RELAXED, true);
		cores[t].count++
	}
}

/* An atomic read-modify-write. @what may use @before. */
inline update(t, word, before, what, how) {
	d_step {
		((how & RELEASE) -> cores[t].count == 0 : !ANY(TOUCHES, t, word));
		before = memory[word];
		memory[word] = what;
		cores[t].known[word] = memory[word];
		catch_up(t, how)
	}
}

inline fence(t, how) {
	d_step {
		how == NONE || cores[t].count == 0;
		catch_up(t, how)
	}
}
