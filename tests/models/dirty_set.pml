/*
 * Flush and the dirty set: devicelib/kernel/dirty.h, for one queue. A flush covers every put that had returned when it
 * began, whichever thread made it, and whatever other flushes do meanwhile.
 */
#define CALLS 5
#define LOCKED 255
#define PENDING(value) (value != 0 && value != LOCKED)

byte published, completed;
byte tail; /* 0, LOCKED, or a position */
bool dirty;
byte returned; /* the furthest put that has returned */
byte left = CALLS;

inline note_queued()
{
	seen = tail;
	do
	:: PENDING(seen) && seen >= mine -> break
	:: else ->
		atomic {
			/* The library retries while the tail is locked. */
			tail != LOCKED;
			if
			:: tail == seen || (seen == LOCKED && tail == 0) -> tail = mine; break
			:: else -> seen = tail
			fi
		}
	od;
	dirty = true
}

inline retire()
{
#ifdef FAULT_CLEARS_THE_BIT_WITHOUT_THE_LOCK
	if
	:: atomic { tail == seen -> tail = 0 }; dirty = false
	:: else
	fi
#else
	if
	:: atomic { seen != LOCKED && tail == seen -> tail = LOCKED }; dirty = false; tail = 0
	:: else
	fi
#endif
}

inline drain_queue()
{
	seen = tail;
#ifdef FAULT_RETIRES_BEFORE_IT_WAITS
	retire();
	!PENDING(seen) || completed >= seen
#else
	!PENDING(seen) || completed >= seen;
	retire()
#endif
}

active [3] proctype thread()
{
	byte mine, seen;
end:	do
	:: atomic { left > 0 -> left--; published++; mine = published };
	   note_queued();
	   d_step { returned = (mine > returned -> mine : returned); mine = 0; seen = 0 }
	:: atomic { left > 0 -> left--; mine = returned };
	   if
	   :: dirty -> drain_queue()
	   :: else
	   fi;
	   d_step { assert(completed >= mine); mine = 0; seen = 0 }
	od
}

active proctype engine()
{
end:	do
	:: d_step { completed < published -> completed++ }
	od
}
