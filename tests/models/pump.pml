/*
 * The pump's exit, wake-up and rescue: devicelib/pump/pump.h, and plugin/platform/cuda/pump.c and launcher.c. One epoch
 * at a time has the rings, none has them while the host rewrites the table, and posted work is never left behind,
 * even where the application leaves room for one block of the pump or for none until its work is done.
 */
#define FULL 0 /* two blocks; the small pump is no different here */
#define RESCUE 1 /* one block */
#define BLOCKS(mode) (2 - mode)
#define POSTS 2

byte produced, consumed;
byte room; /* for blocks in the application's context */

/* The mailbox. A mode's launches have the ids 0 and 1 in turn. */
bool hold, running;
bit started[2];

bit wanted[2], current[2]; /* the last launch that was made, and the one at the head of its stream */
byte unfinished[2];

/* The control block. */
byte owner, joined; /* the epoch */
bool closed, leaving;
byte departed;

bool rewriting;
byte servers;

#define LAUNCH (1 + 2 * mode + id)
#define QUEUED(mode) (started[mode] != wanted[mode])

inline open_epoch()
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

inline leave_epoch()
{
	if
	:: atomic { departed + 1 < blocks -> departed++ }
	:: atomic { departed + 1 == blocks -> departed = 0 };
#ifdef FAULT_FREES_THE_EPOCH_BEFORE_IT_SAYS_SO
	   d_step { owner = 0; joined = 0; closed = false };
	   running = false
#else
	   running = false;
	   d_step { owner = 0; joined = 0; closed = false }
#endif
	fi
}

/* The first block has the ring and the last the control wave, which may decide to leave at any time. */
inline serve()
{
	do
	:: atomic { place == 0 && !leaving && consumed != produced -> servers++ };
	   d_step { assert(servers == 1 && !rewriting && consumed != produced); consumed++; servers-- }
	:: atomic { place == blocks - 1 && !leaving -> leaving = true }
	:: leaving -> break
	od
}

proctype block(bit mode)
{
	bit id;
	byte place, blocks;
end:	do
	:: atomic {
		id != current[mode] && (mode == RESCUE || room > 0) ->
		id = current[mode];
		room = room - (mode == FULL);
		if
		:: !owner || (owner == LAUNCH && !closed) -> owner = LAUNCH; place = joined; joined++; blocks = 1
		:: else
		fi
	   };
	   if
	   :: blocks ->
		if
		:: place == 0 -> open_epoch()
		:: else -> closed
		fi;
		d_step { blocks = joined; started[mode] = id };
		serve();
		leave_epoch()
	   :: else -> started[mode] = id
	   fi;
	   d_step { place = 0; blocks = 0; unfinished[mode]--; room = room + (mode == FULL) }
	od
}

proctype stream(bit mode)
{
end:	do
	:: d_step { !unfinished[mode] && current[mode] != wanted[mode] ->
		current[mode] = wanted[mode];
		unfinished[mode] = BLOCKS(mode)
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
	   /* Its timeout may run out just as the first launch starts. */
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
