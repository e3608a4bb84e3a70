/*
 * Reserve and publish on a copy ring: devicelib/kernel/ring.h, with an engine that acts only on the doorbell.
 * The engine meets only whole packets, each once, and no packet is left without a doorbell.
 */
#define SIZE 4
#define SUBMISSIONS 4
#define WRAP 16
#define FIRST 13
#define SINCE(a, b) ((a + WRAP - b) % WRAP)

byte reserved = FIRST, published = FIRST, rptr_cache = FIRST, rptr = FIRST, wptr = FIRST, doorbell = FIRST;
byte slot[SIZE] = WRAP; /* the position that it was written for */
byte left = SUBMISSIONS;

active [3] proctype producer()
{
	byte start, stop, seen;
end:	do
	:: atomic {
		left > 0 -> left--;
		start = reserved;
		if
		:: stop = (start + 1) % WRAP
		:: stop = (start + 2) % WRAP
		fi;
		reserved = stop
	   };
	   if
	   :: SINCE(stop, rptr_cache) < SIZE
	   :: else ->
		/* A wait that fails writes the cache too, perhaps over a later value. */
		seen = rptr;
		rptr_cache = seen;
		atomic { SINCE(stop, rptr) < SIZE -> seen = rptr };
		rptr_cache = seen
	   fi;
	   d_step {
		slot[start % SIZE] = start;
		seen = (stop + WRAP - 1) % WRAP;
		slot[seen % SIZE] = seen;
		seen = 0
	   };
#ifndef FAULT_PUBLISHES_OUT_OF_TURN
	   published == start;
#endif
	   seen = reserved;
	   if
#ifdef FAULT_LEAVES_THE_DOORBELL_TO_ONE_WHO_HAS_NO_ROOM
	   :: seen != stop
#else
	   :: seen != stop && SINCE(seen, rptr_cache) < SIZE
#endif
	   :: else ->
#ifdef FAULT_RINGS_BEFORE_WPTR
		doorbell = stop;
		wptr = stop
#else
		wptr = stop;
		doorbell = stop
#endif
	   fi;
	   d_step {
		published = (published + SINCE(stop, start)) % WRAP;
		start = 0; stop = 0; seen = 0
	   }
	od
}

active proctype engine()
{
	byte rung = FIRST, limit = FIRST;
end:	do
	:: atomic { doorbell != rung -> rung = doorbell };
	   limit = wptr;
	   do
	   :: d_step { rptr != limit -> assert(slot[rptr % SIZE] == rptr); rptr = (rptr + 1) % WRAP }
	   :: else -> break
	   od
	od
}

active proctype at_rest()
{
	timeout -> assert(rptr == reserved)
}
