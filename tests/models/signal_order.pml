/*
 * Signal order across paths: devicelib/kernel/transfer.h. Puts, each from a thread on either channel and ordered by
 * barriers, go by stores, a copy ring or descriptors. A signal follows its put; a strong one, all earlier puts too.
 */
#define PUTS 3
#define DESCRIPTORS 2 /* queues 0 and 1 are the channels */
#define BIT(put) (1 << put)
#define THROUGH(put) ((2 << put) - 1)

byte landed, strong;	   /* a bit per put, as are these */
byte copies[3], adds[3]; /* what each queue has yet to do */

#define EMPTY(queue) (!copies[queue] && !adds[queue])

inline signal(put)
{
	assert(landed & BIT(put));
	assert(!(strong & BIT(put)) || (landed & THROUGH(put)) == THROUGH(put))
}

active proctype sender()
{
	byte put, channel, queue;
	bool direct, signals;
	for (put : 0 .. PUTS - 1) {
		atomic {
			select (channel : 0 .. 1);
			if
			:: direct = true; queue = channel
			:: direct = false; queue = channel
			:: direct = false; queue = DESCRIPTORS
			fi;
			if
			:: signals = false
			:: signals = true
			:: signals = true; strong = strong | BIT(put)
			fi
		};
		if
		:: direct -> landed = landed | BIT(put)
		:: else
		fi;
		if
		:: strong & BIT(put) ->
			/* The signal joins its own channel's ring rather than wait for it. */
#ifndef FAULT_A_DIRECT_SIGNAL_PASSES_ITS_RING
			if
			:: direct && !EMPTY(channel) -> direct = false
			:: else
			fi;
#endif
			queue == channel || EMPTY(channel);
#ifndef FAULT_IGNORES_THE_OTHER_CHANNEL
			EMPTY(1 - channel);
#endif
#ifndef FAULT_IGNORES_DESCRIPTORS
			queue == DESCRIPTORS || EMPTY(DESCRIPTORS);
#endif
		:: else
		fi;
		d_step {
			if
			:: direct && signals -> signal(put)
			:: !direct ->
				copies[queue] = copies[queue] | (BIT(put) & ~landed);
				adds[queue] = adds[queue] | (signals -> BIT(put) : 0)
			:: else
			fi
		}
	}
}

/* Anything may pass anything, except that no add passes a copy that was queued before it. */
active [3 * PUTS] proctype engine()
{
	byte queue = (_pid - 1) / PUTS, put = (_pid - 1) % PUTS;
end:	do
	:: d_step {
		copies[queue] & BIT(put) ->
		landed = landed | BIT(put);
		copies[queue] = copies[queue] & ~BIT(put)
	   }
	:: d_step {
		adds[queue] & BIT(put) && !(copies[queue] & THROUGH(put)) ->
		signal(put);
		adds[queue] = adds[queue] & ~BIT(put)
	   }
	od
}
