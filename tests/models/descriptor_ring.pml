/*
 * A descriptor ring: RCCL's post or devicelib/common/descriptor.h, and the proxy engine's decoder. Descriptors run whole,
 * once and in order; a flush covers its own; and after an error, which may come at any time, no producer is stranded.
 */
#define DEPTH 2
#define WRAP 16
#define FIRST 14
#define SINCE(a, b) ((a + WRAP - b) % WRAP)
#define REACHED(a, b) (SINCE(a, b) < WRAP / 2)

byte produced = FIRST, consumed = FIRST;
byte head[DEPTH], rest[DEPTH]; /* two words of a slot: 0, or the ticket plus 1 */
bool failed, abandoned;
bool stock;	      /* the producers are RCCL's, whose wait for room nothing else ends */
byte executed = FIRST; /* the ticket after the last that ran */

/* They are all alike, so each may as well take the ticket that it is born with. */
proctype producer(byte ticket)
{
	byte goal;
	atomic { produced == ticket -> produced = (produced + 1) % WRAP };
	if
	:: SINCE(ticket, consumed) < DEPTH ->
		if
		:: head[ticket % DEPTH] = ticket + 1; rest[ticket % DEPTH] = ticket + 1
		:: rest[ticket % DEPTH] = ticket + 1; head[ticket % DEPTH] = ticket + 1
		fi;
		goal = produced;
		atomic { REACHED(consumed, goal) -> assert(failed || REACHED(executed, (ticket + 1))); goal = 0 }
	:: !stock && failed -> abandoned = true
	fi
}

#ifdef FAULT_TRUSTS_THE_FIRST_WORD
#define WHOLE head[position % DEPTH]
#else
#define WHOLE (head[position % DEPTH] && rest[position % DEPTH])
#endif

#if defined(FAULT_SKIPS_TICKETS_THAT_ARE_STILL_HELD)
#define SKIPS failed
#elif defined(FAULT_WAITS_FOR_AN_ABANDONED_TICKET)
#define SKIPS false
#else
#define SKIPS (failed && abandoned)
#endif

proctype consumer()
{
	byte position = FIRST;
end:	do
	:: atomic { SKIPS && position != produced -> position = produced };
	   consumed = position
	:: !SKIPS && WHOLE ->
#ifdef FAULT_GIVES_CREDIT_BEFORE_RUNNING
	   consumed = (position + 1) % WRAP;
#endif
	   d_step {
		if
		:: failed
		:: else ->
			assert(head[position % DEPTH] == position + 1 && rest[position % DEPTH] == position + 1);
			executed = (position + 1) % WRAP
		fi
	   };
	   head[position % DEPTH] = 0;
	   rest[position % DEPTH] = 0;
	   position = (position + 1) % WRAP;
	   consumed = position
	od
}

init
{
	atomic {
		if
		:: stock = true
		:: stock = false
		fi;
		run consumer();
		run producer(FIRST); run producer(FIRST + 1); run producer(0); run producer(1)
	};
	if
	:: failed = true
	:: skip
	fi;
	timeout -> assert(consumed == produced)
}
