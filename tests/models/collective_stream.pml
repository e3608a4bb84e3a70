/*
 * The collectives' syncs as stream operations: plugin/coll/sync.c and streamed.c, eager and captured in any mix, and
 * across the wrap of the sequence number. A rank's buffer is written only while that rank is in the same collective,
 * and is whole when it leaves.
 */
#define RANKS 3
#define CALLS 3
#define WRAP 8
#define EAGER 0
#define CAPTURED 1
#define READY 0
#define COMPLETE 1
#define SLOT(at, phase, from) slots[((at * 2 + slot_set) * 2 + phase) * RANKS + from]
#define NEXT ((rank + 1) % RANKS)
#define PREVIOUS ((rank + 2) % RANKS)

byte slots[RANKS * 2 * 2 * RANKS];
byte slot_sets;	     /* a bit per call */
byte inside[RANKS];  /* the call that a rank is in, from 1 */
byte arrived[RANKS]; /* how many peers' blocks it has */

inline sync(phase)
{
	d_step {
		sequence = (sequence + (slot_set == EAGER)) % WRAP;
		tag = (slot_set == EAGER -> sequence : 1 + phase)
	};
	SLOT(NEXT, phase, rank) = tag;
	SLOT(PREVIOUS, phase, rank) = tag;
#ifdef FAULT_WAITS_FOR_AT_LEAST
	SLOT(rank, phase, PREVIOUS) >= tag;
	SLOT(rank, phase, NEXT) >= tag
#else
	SLOT(rank, phase, PREVIOUS) == tag;
	SLOT(rank, phase, NEXT) == tag
#endif
}

inline clear_slots(phase)
{
	if
	:: slot_set == CAPTURED -> SLOT(rank, phase, NEXT) = 0; SLOT(rank, phase, PREVIOUS) = 0
	:: else
	fi
}

inline copy_to(peer)
{
	d_step { assert(inside[peer] == call); arrived[peer]++ }
}

proctype stream(byte rank)
{
	byte call, tag, sequence = WRAP - 3;
	bit slot_set;
	for (call : 1 .. CALLS) {
		d_step { slot_set = (slot_sets >> (call - 1)) & 1; inside[rank] = call };
		sync(READY);
		copy_to(NEXT);
		copy_to(PREVIOUS);
#ifdef FAULT_CLEARS_AFTER_ITS_NEXT_SYNC
		sync(COMPLETE);
		clear_slots(READY);
#else
		clear_slots(READY);
		sync(COMPLETE);
#endif
		clear_slots(COMPLETE);
		d_step { assert(arrived[rank] == RANKS - 1); arrived[rank] = 0; inside[rank] = 0 }
	}
}

init
{
	atomic {
		select (slot_sets : 0 .. 7);
		run stream(0); run stream(1); run stream(2)
	}
}
