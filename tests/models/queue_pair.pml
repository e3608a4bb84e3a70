/*
 * A GDAKI queue pair: NCCL's post, devicelib/pump/queue_pair.h and calls.h. Requests run whole, once and in order,
 * however late their words and sources land. A request may come as the pump leaves, and still calls it. No producer is
 * stranded in its wait for a slot, or in its flush.
 */
#define DEPTH 2
#define POSTS 4

byte reserved, ready, doorbell, completed, answered;
byte slot[DEPTH]; /* the index of its request, plus DEPTH */
byte stored;	  /* a bit for each request whose words the kernel has stored */
byte words, data; /* and for each whose words, and whose source, have landed */

#define HAS(set, index) ((set >> (index)) & 1)

inline land_words(index)
{
	slot[index % DEPTH] = index + DEPTH;
	words = words | 1 << index
}

/* They share by block, so nothing releases a request before the doorbell does. */
proctype producer()
{
	byte index, i;
	do
	:: atomic { reserved < POSTS -> index = reserved; reserved++ };
	   atomic { completed + DEPTH > index -> stored = stored | 1 << index };
	   atomic { ready == index -> ready++ };
	   /* The fence. */
	   d_step {
		for (i : 0 .. index) {
			if
			:: !HAS(words, i) -> land_words(i)
			:: else
			fi;
			data = data | 1 << i
		};
		i = 0
	   };
#ifdef FAULT_RINGS_BY_A_STORE
	   doorbell = index + 1;
#else
	   doorbell = (doorbell > index -> doorbell : index + 1);
#endif
	   index = 0
	:: atomic { reserved == POSTS -> break }
	od;
	completed == POSTS
}

proctype memory(byte index)
{
end:	do
	:: d_step { HAS(stored, index) && !HAS(words, index) -> land_words(index) }
	:: d_step { HAS(stored, index) && !HAS(data, index) -> data = data | 1 << index }
	od
}

#ifdef FAULT_TRUSTS_READY
#define RELEASED ready
#elif defined(FAULT_TRUSTS_THE_SLOT)
#define RELEASED (position + (slot[position % DEPTH] == position + DEPTH))
#else
#define RELEASED doorbell
#endif

/* It may leave at any time, with work left or not. */
proctype pump()
{
	byte position, seen;
end:	do
	:: slot[answered % DEPTH] != answered;
	   do
	   :: atomic { RELEASED > position -> seen = RELEASED };
#ifdef FAULT_COMPLETES_BEFORE_RUNNING
	      completed = seen;
#endif
	      d_step {
		do
		:: position < seen -> assert(slot[position % DEPTH] == position + DEPTH && HAS(data, position)); position++
		:: else -> break
		od;
		seen = 0
	      };
	      completed = position
	   :: RELEASED <= position && doorbell < ready -> doorbell == ready
	   :: break
	   od;
#ifdef FAULT_ANSWERS_WITH_WORK_LEFT
	   answered = doorbell
#else
	   answered = completed
#endif
	od
}

init
{
	byte i;
	atomic {
		for (i : 0 .. DEPTH - 1) {
			slot[i] = i
		};
		for (i : 0 .. POSTS - 1) {
			run memory(i)
		};
		run producer(); run producer(); run producer(); run pump()
	}
}
