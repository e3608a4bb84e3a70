/*
 * The collectives' syncs within a kernel: plugin/coll/exchange.h, on two ranks of three blocks that need not run
 * together. Two blocks copy a slice each to the peer, and the last copies the rank's own part. A buffer is written
 * only while its rank is in the same round, and is whole when the kernel ends.
 */
#define BLOCKS 3
#define SLICES 2
#define ROUNDS 2
#define WEIGHT 8
#define PEER (1 - rank)
#define DONE(at, from) done[2 * at + from]

#ifdef FAULT_THE_FIRST_PART_WEIGHS_A_ROUND
#define SHARE(parts) (index -> 0 : WEIGHT)
#else
#define SHARE(parts) (index -> 1 : WEIGHT - (parts - 1))
#endif

byte ready[2]; /* the peer's round */
byte done[4];
byte round[2], unfinished[2], arrived[2];

proctype block(bit rank; byte index)
{
	byte launched, number;
end:	do
	:: atomic { launched != round[rank] -> launched++ };
	   number = DONE(rank, rank) / WEIGHT + 1;
	   if
	   :: index == 0 -> ready[PEER] = number
	   :: else
	   fi;
#ifdef FAULT_MISSES_A_PEER_THAT_IS_A_ROUND_AHEAD
	   ready[rank] == number;
#else
	   ready[rank] >= number;
#endif
	   if
	   :: index < SLICES ->
		d_step { assert(round[PEER] == launched && unfinished[PEER]); arrived[PEER]++ };
		DONE(PEER, rank) = DONE(PEER, rank) + SHARE(SLICES)
	   :: else
	   fi;
	   DONE(rank, rank) = DONE(rank, rank) + SHARE(BLOCKS);
	   index < BLOCKS - 1 || (DONE(rank, 0) >= number * WEIGHT && DONE(rank, 1) >= number * WEIGHT);
	   d_step { number = 0; unfinished[rank]-- }
	od
}

active [2] proctype stream()
{
	bit rank = _pid;
	atomic { run block(rank, 0); run block(rank, 1); run block(rank, 2) };
	do
	:: d_step { round[rank] < ROUNDS -> round[rank]++; unfinished[rank] = BLOCKS };
	   d_step { !unfinished[rank] -> assert(arrived[rank] == SLICES); arrived[rank] = 0 }
	:: else -> break
	od
}
