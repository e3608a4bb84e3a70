/*
 * The pump's exit, wake-up and rescue: devicelib/pump.h, and plugin/platform/cuda/pump.c and starter.c. One tenure
 * at a time has the rings, none has them while the host rewrites the table, and posted work is never left behind,
 * even where the application leaves room for one block of the pump or for none until its work is done.
 */
#define FULL 0 /* two blocks; the small pump is no different here */
#define RESCUE 1 /* one block */
#define BLOCKS(way) (2 - way)
#define POSTS 2

byte produced, consumed;
byte room; /* for blocks in the application's context */

/* The mailbox. A way's launches have the ids 0 and 1 in turn. */
bool hold, running;
bit started[2];

bit wanted[2], current[2]; /* the last launch that was made, and the one at the head of its stream */
byte unfinished[2];

/* The board. */
byte owner, seated; /* the tenure */
bool closed, leaving;
byte departed;

bool rewriting;
byte servers;

#define LAUNCH (1 + 2 * way + id)
#define QUEUED(way) (started[way] != wanted[way])

inline open_tenure()
{
#ifdef FAULT_READS_THE_HOLD_BEFORE_IT_ANNOUNCES
	leaving = hold;
	running = true;
#else
	running = true;
	leaving = hold;
#endif
	/* The roll call may end at any time. */
	closed = true
}

inline leave_seat()
{
	if
	:: atomic { departed + 1 < blocks -> departed++ }
	:: atomic { departed + 1 == blocks -> departed = 0 };
#ifdef FAULT_FREES_THE_TENURE_BEFORE_IT_SAYS_SO
	   d_step { owner = 0; seated = 0; closed = false };
	   running = false
#else
	   running = false;
	   d_step { owner = 0; seated = 0; closed = false }
#endif
	fi
}

/* The first block has the ring and the last the keeper, which may decide to leave at any time. */
inline serve()
{
	do
	:: atomic { place == 0 && !leaving && consumed != produced -> servers++ };
	   d_step { assert(servers == 1 && !rewriting && consumed != produced); consumed++; servers-- }
	:: atomic { place == blocks - 1 && !leaving -> leaving = true }
	:: leaving -> break
	od
}

proctype block(bit way)
{
	bit id;
	byte place, blocks;
end:	do
	:: atomic {
		id != current[way] && (way == RESCUE || room > 0) ->
		id = current[way];
		room = room - (way == FULL);
		if
		:: !owner || (owner == LAUNCH && !closed) -> owner = LAUNCH; place = seated; seated++; blocks = 1
		:: else
		fi
	   };
	   if
	   :: blocks ->
		if
		:: place == 0 -> open_tenure()
		:: else -> closed
		fi;
		d_step { blocks = seated; started[way] = id };
		serve();
		leave_seat()
	   :: else -> started[way] = id
	   fi;
	   d_step { place = 0; blocks = 0; unfinished[way]--; room = room + (way == FULL) }
	od
}

proctype stream(bit way)
{
end:	do
	:: d_step { !unfinished[way] && current[way] != wanted[way] ->
		current[way] = wanted[way];
		unfinished[way] = BLOCKS(way)
	   }
	od
}

#ifdef FAULT_HAS_NO_RESCUE
#define MAY_RESCUE false
#else
#define MAY_RESCUE (!QUEUED(RESCUE))
#endif

proctype watchdog()
{
end:	do
	:: !running && consumed != produced && (!QUEUED(FULL) || MAY_RESCUE) ->
	   if
	   :: atomic { !QUEUED(FULL) -> wanted[FULL] = !wanted[FULL] }
	   :: else
	   fi;
	   /* Its patience may run out just as the first launch starts. */
	   if
	   :: atomic { MAY_RESCUE -> wanted[RESCUE] = !wanted[RESCUE] }
	   :: running || !QUEUED(FULL) || !MAY_RESCUE
	   fi
	od
}

proctype rewrite_table()
{
	hold = true;
	!running;
	rewriting = true;
	rewriting = false;
	hold = false
}

init
{
	atomic {
		select (room : 0 .. 2);
		run block(FULL); run block(FULL); run block(RESCUE);
		run stream(FULL); run stream(RESCUE);
		run watchdog(); run rewrite_table()
	};
	do
	:: atomic { produced < POSTS -> produced++ }
	:: consumed == POSTS -> break
	od
}
