/*
 * A GDAKI queue pair: NCCL's post, devicelib/pump/queue_pair.h, and anvil_answer_doorbells(). Requests run whole, once
 * and in order. A doorbell may be overwritten by an older one, or come as the pump leaves, and yet only aggregated
 * requests ever need the monitor's call. No producer is stranded in its wait for a slot, or in its flush.
 */
#define DEPTH 2
#define POSTS 4

byte reserved, ready, rung, completed;
byte slot[DEPTH];  /* the index plus 1, as the pump sees it */
byte landed;	   /* the words of later requests are still on their way */
byte doorbell, answered;
bool called;

inline land()
{
	slot[landed % DEPTH] = landed + 1;
	landed++
}

/* They share by block, so nothing releases a request's words before the doorbell does. */
proctype producer()
{
	byte index;
	do
	:: atomic { reserved < POSTS -> index = reserved; reserved++ };
	   /* Its wait for a slot, its stores, and its turn to raise `ready`. */
	   atomic { completed + DEPTH > index && ready == index -> ready++ };
	   if
	   :: atomic { rung <= index -> rung = index + 1 };
	      d_step {
		do
		:: landed <= index -> land()
		:: else -> break
		od;
		doorbell = index + 1
	      }
	   :: skip /* aggregated, or a later request has rung */
	   fi;
	   index = 0
	:: atomic { reserved == POSTS -> break }
	od;
	completed == POSTS
}

proctype memory()
{
end:	do
	:: d_step { landed < ready -> land() }
	od
}

#ifdef FAULT_TRUSTS_READY
#define GRACE_IS_OVER true
#elif defined(FAULT_WAITS_FOR_EVERY_DOORBELL)
#define GRACE_IS_OVER false
#else
/* The one assumption about time: a store takes less than the grace. */
#define GRACE_IS_OVER (landed >= seen)
#endif

inline run_batch()
{
	do
	:: position < seen -> assert(slot[position % DEPTH] == position + 1); position++
	:: else -> break
	od;
	seen = 0
}

/* It may leave at any time, with work left or not. */
proctype pump()
{
	byte position, seen;
end:	do
	:: atomic { doorbell != answered || called -> called = false };
	   do
	   :: atomic { ready != position -> seen = ready };
	      if
	      :: atomic { doorbell > position -> seen = doorbell }
	      :: GRACE_IS_OVER
	      fi;
#ifdef FAULT_COMPLETES_BEFORE_RUNNING
	      completed = seen;
#endif
	      d_step { run_batch() };
	      completed = position
	   :: break
	   od;
#if defined(FAULT_READS_THE_DOORBELL_LAST)
	   if
	   :: ready == completed -> answered = doorbell
	   :: else
	   fi
#elif defined(FAULT_ANSWERS_WITH_WORK_LEFT)
	   answered = doorbell
#else
	   seen = doorbell;
	   if
#ifdef FAULT_BELIEVES_THE_DOORBELLS_INDEX
	   :: seen <= completed -> answered = seen
#else
	   :: ready == completed -> answered = seen
#endif
	   :: else
	   fi;
	   seen = 0
#endif
	od
}

/* The monitor, which comes only when all else stands still. */
init
{
	atomic { run producer(); run producer(); run producer(); run memory(); run pump() };
end:	do
#ifdef FAULT_HAS_NO_MONITOR
	:: false
#else
	:: atomic { timeout && ready != completed -> assert(completed >= rung); called = true }
#endif
	od
}
