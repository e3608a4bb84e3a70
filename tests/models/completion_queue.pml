/*
 * A queue pair's completion queue: anvil_commit_work() in devicelib/pump/queue_pair.h, and NCCL's poll, which on sm_90
 * tells one lap from the next by a single bit. No kernel takes a request for complete that has not run, however many
 * threads hold reservations, and every wait ends.
 */
#define ENTRIES 8
#define LAP(index) ((index) / ENTRIES % 2)
#ifdef FAULT_STARTS_WITH_THE_FIRST_LAP
#define FIRST 0
#else
#define FIRST ENTRIES
#endif
#define END (FIRST + ENTRIES + 3)

bit entry[ENTRIES];
byte reserved = FIRST, executed = FIRST, polled = FIRST;
/* The one assumption about time: half a queue is not reserved while one batch's entries are on their way. */
byte ceiling = END;

proctype reserve()
{
end:	do
	:: d_step { reserved < ceiling && reserved < END -> reserved++ }
	od
}

/* One wait, for any request. Two of them are enough: one to raise `polled`, and one to be misled by that. */
proctype poll()
{
	byte index;
	atomic { select (index : FIRST .. END - 1) };
	index < reserved;
	atomic { index < polled || (index < polled + ENTRIES && entry[index % ENTRIES] == LAP(index)) ->
		assert(index < executed);
		polled = (polled > index -> polled : index + 1);
		index = 0
	}
}

#ifdef FAULT_NEVER_WRITES_IN_ORDER
#define IN_ORDER false
#else
#define IN_ORDER (reserved - first >= ENTRIES / 2)
#endif
#define COMPLETE(index) entry[(index) % ENTRIES] = LAP(index)

proctype pump()
{
	byte first = FIRST;
end:	do
	:: atomic { first < reserved -> executed = first + 1 };
	   COMPLETE(first);
	   d_step { first = executed; polled = first }
	:: atomic { first + 1 < reserved -> executed = first + 2 };
	   if
	   :: COMPLETE(first); COMPLETE(first + 1)
	   :: atomic { !IN_ORDER -> ceiling = reserved + ENTRIES / 2 };
	      COMPLETE(first + 1); COMPLETE(first)
	   fi;
	   d_step { first = executed; polled = first; ceiling = END }
	od
}

init
{
	atomic { run reserve(); run pump(); run poll(); run poll() }
}
