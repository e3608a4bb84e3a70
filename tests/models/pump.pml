/*
 * The pump's exit, wake-up and rescue: devicelib/pump/pump.h, and plugin/platform/cuda/pump.c and launcher.c. One epoch
 * at a time has the queues, none has them while the host rewrites the table, and posted work is never left behind,
 * even where the application leaves room for one block of the pump or for none until its work is done. The
 * queue is a copy ring, whose doorbell may be seen before its packet; queue_pair.pml has the other kind.
 */
#define FULL 0 /* two blocks; the small pump is no different here */
#define RESCUE 1 /* one block */
#define BLOCKS(mode) (2 - mode)

byte posts;
byte reserved, produced, consumed;
byte doorbell, answered;
byte room; /* for blocks in the application's context */

/* The mailbox. A mode's launches have the ids 0 and 1 in turn. */
bool hold, running;
bit started[2];

bit wanted[2], current[2]; /* the last launch that was made, and the one at the head of its stream */
byte unfinished[2];

/* The control block. */
bool taken, held, leaving;
byte tickets[2]; /* of the launch at the head of each stream */
byte epoch[2]; /* 0, or 1 + how many of its blocks take part */
byte departed;

bool rewriting;
byte servers; /* epochs that have the queue */

#define QUEUED(mode) (started[mode] != wanted[mode])

inline open_epoch()
{
	if
	:: atomic { !taken -> taken = true };
#ifdef FAULT_READS_THE_HOLD_BEFORE_IT_ANNOUNCES
	   held = hold;
	   running = true;
#else
	   running = true;
	   held = hold;
#endif
	   /* The roll call may end at any time. */
	   d_step { epoch[mode] = 1 + tickets[mode]; started[mode] = id; servers++ }
	:: atomic { taken -> epoch[mode] = 1; started[mode] = id }
	fi
}

inline leave_epoch()
{
	if
	:: atomic { departed + 1 < blocks -> departed++ }
	:: atomic { departed + 1 == blocks -> departed = 0; servers--; leaving = false; held = false };
#ifdef FAULT_FREES_THE_EPOCH_BEFORE_IT_SAYS_SO
	   taken = false;
	   running = false
#else
	   running = false;
	   taken = false
#endif
	fi
}

/* The first block has the ring and the last the wave that may decide to leave at any time. */
inline serve()
{
	do
	:: d_step { place == 0 && !leaving && consumed != produced -> assert(servers == 1 && !rewriting); consumed++ }
	:: atomic { place == blocks - 1 && !leaving -> leaving = true }
	:: leaving -> break
	od
}

#ifdef FAULT_FORGETS_RESERVATIONS
#define ANNOUNCED produced
#else
#define ANNOUNCED reserved
#endif

inline answer_doorbell()
{
	atomic { assert(!rewriting); rung = doorbell };
	d_step { answered = (ANNOUNCED == consumed -> rung : answered); rung = 0 }
}

proctype block(bit mode)
{
	bit id;
	byte place, blocks, rung;
end:	do
	:: atomic {
		id != current[mode] && (mode == RESCUE || room > 0) ->
		id = current[mode];
		room = room - (mode == FULL);
		place = tickets[mode];
		tickets[mode]++
	   };
	   if
	   :: place == 0 -> open_epoch()
	   :: else
	   fi;
	   atomic { epoch[mode] -> blocks = epoch[mode] - 1 };
	   if
	   :: place < blocks ->
		if
		:: !held -> serve()
		:: else
		fi;
		if
#ifdef FAULT_ANSWERS_WHILE_HELD
		:: place == 0 -> answer_doorbell()
#else
		:: place == 0 && !held -> answer_doorbell()
#endif
		:: else
		fi;
		leave_epoch()
	   :: else
	   fi;
	   d_step {
		place = 0; blocks = 0; unfinished[mode]--; room = room + (mode == FULL);
		if
		:: !unfinished[mode] -> tickets[mode] = 0; epoch[mode] = 0
		:: else
		fi
	   }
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

proctype launcher()
{
end:	do
	:: !running && doorbell != answered && (!QUEUED(FULL) || MAY_RESCUE) ->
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
		run launcher();
		/* A second post and a hold together would only multiply the states. */
		if
		:: posts = 2
		:: posts = 1; run rewrite_table()
		fi
	};
	do
	:: atomic { reserved < posts -> reserved++; doorbell = reserved }; produced++
	:: consumed == posts -> break
	od
}
