/* All that ranks tell each other, and the pure functions that check it. Every host is little-endian. */
#ifndef ANVIL_BOOTSTRAP_WIRE_H
#define ANVIL_BOOTSTRAP_WIRE_H

#include <assert.h>
#include <stdint.h>

#include "plugin/bootstrap/bootstrap.h"
#include "plugin/util/log.h"

#define ANVIL_WIRE_MAGIC 0x4c564e41U /* "ANVL" */
/* Raise it with any change to these layouts, to the network's envelope or to the shape of the tree. */
#define ANVIL_WIRE_VERSION 3U
#define ANVIL_MAX_FRAME_BYTES (1U << 30)
#define ANVIL_HASH_SEED 0xcbf29ce484222325ULL

struct anvil_handle {
	uint32_t magic, version; /* these two never move */
	uint64_t host;
	uint64_t process;     /* its token */
	uint64_t socket_name; /* abstract, so public; 0 if the rank counts as a host of its own */
	unsigned char secret[ANVIL_SECRET_BYTES];
	unsigned char ip[16];
	uint32_t ip_version; /* 4, 6, or 0 without a usable interface */
	uint32_t port;
	char host_name[48]; /* for messages */
	uint64_t checksum;
};
static_assert(sizeof(struct anvil_handle) == ANVIL_HANDLE_BYTES, "NCCL fixes the size of a handle");

enum anvil_frame_type {
	ANVIL_FRAME_HELLO = 1, /* a hello: the first frame of whoever dialled */
	ANVIL_FRAME_UP,	       /* a report, then the records of a subtree */
	ANVIL_FRAME_DOWN,      /* a report, then everybody's records */
	ANVIL_FRAME_ABORT,     /* a report: this round and all later ones fail */
	ANVIL_FRAME_NEWS,      /* a report of the first failure, if any, then a record for each bulletin */
	ANVIL_FRAME_READ,      /* empty: the last news has been read */
	ANVIL_FRAME_BYE,       /* empty: the end of this connection is no death */
};

struct anvil_mesh_frame_header {
	uint32_t type;
	uint32_t nfds;
	uint64_t round;
	uint64_t bytes; /* that follow */
};

enum anvil_purpose {
	ANVIL_FOR_TREE,
	ANVIL_FOR_RING,
	ANVIL_FOR_NOTICE, /* an answer of one byte comes back, and the connection ends */
};

enum anvil_answer {
	ANVIL_ANSWER_DONE,
	ANVIL_ANSWER_BUSY, /* ask again */
};

struct anvil_hello {
	unsigned char secret[ANVIL_SECRET_BYTES]; /* the listener's */
	uint64_t job;				  /* a hash of all handles */
	uint32_t rank;
	uint32_t version;
	uint64_t purpose;
	uint64_t notice;
};

#define ANVIL_GREETING_BYTES (sizeof(struct anvil_mesh_frame_header) + sizeof(struct anvil_hello))

/* What a rank is doing, or why it failed. */
struct anvil_report {
	int32_t status;
	uint32_t rank;
	uint64_t bytes; /* that each rank gives to this step */
	char step[64];
	char message[ANVIL_MESSAGE_BYTES];
};

/* In the order of gravity. */
enum anvil_fate {
	ANVIL_ALIVE,
	ANVIL_CLOSED, /* or returned from main() */
	ANVIL_ABORTED,
	ANVIL_FAILED, /* its communicator has an error of its own */
	ANVIL_DIED,
};

/* Since a rank left: a kernel waits for a signal, and nothing is under way. */
enum anvil_stuck {
	ANVIL_NOT_STUCK,
	ANVIL_STUCK_HERE,
	ANVIL_STUCK_ELSEWHERE, /* on another communicator, where it waits on a rank that is stuck here */
};

/* That a rank no longer has connections, which others may be the first to know. */
enum anvil_mark {
	ANVIL_MARK_LEFT = 1 << 0,
	ANVIL_MARK_LOST = 1 << 1, /* a connection ended with no goodbye */
};

/* What moves a rank's bytes. */
enum anvil_mover {
	ANVIL_ENGINES,		 /* its rings and links, whatever they carry */
	ANVIL_COLLECTIVE_COPIES, /* those that its streams and kernels make themselves */
	ANVIL_MOVERS,
};

/* A rank that waits in a round, even an earlier one, is held up by another and is not itself late. */
#define ANVIL_AMID_ROUND UINT64_MAX

/* What a rank says of itself. */
struct anvil_bulletin {
	uint64_t version; /* the higher holds */
	uint8_t fate;
	uint8_t marks;
	uint8_t stuck;			 /* enum anvil_stuck */
	uint8_t out_of_fds;		 /* at the roll call */
	uint16_t still_ms[ANVIL_MOVERS]; /* likewise: since each was last seen to move; the most stands for longer */
	uint64_t barriers;		 /* once closed: how many its kernels had entered */
	uint64_t roll_call;		 /* the last that it has answered */
	uint64_t round;			 /* the last that it had ended by then, or ANVIL_AMID_ROUND */
	uint64_t refused_call;		 /* the number of the last collective that it has refused */
	uint64_t refusals;		 /* in all */
};

/* One rank's part of a round. Its data follow it; its descriptors are the frame's next `nfds`. */
struct anvil_mesh_record {
	uint32_t rank;
	uint32_t nfds;
	uint32_t bytes;
};

/* What is left of a frame's records. */
struct anvil_records {
	const unsigned char *next;
	size_t bytes, nfds;
};

static_assert(ANVIL_GREETING_BYTES == 72 && sizeof(struct anvil_bulletin) == 56 && sizeof(struct anvil_report) == 592 &&
		      sizeof(struct anvil_mesh_record) == 12,
	      "the wire has no padding");

uint64_t anvil_hash(uint64_t hash, const void *data, size_t bytes);

void anvil_handle_seal(struct anvil_handle *handle);
/* Returns -EINVAL for what is no handle, and -EPROTO for one of version out->version. */
int anvil_handle_parse(const void *bytes, struct anvil_handle *out);

bool anvil_secrets_equal(const unsigned char *a, const unsigned char *b);
/* Whether these ANVIL_GREETING_BYTES are a hello that knows `secret`. */
bool anvil_greeting_parse(const void *bytes, const unsigned char *secret, struct anvil_hello *out);

/* Whether such a frame may follow the hello. */
bool anvil_frame_header_valid(const struct anvil_mesh_frame_header *header);

/* Checks a whole frame body, its records included, and terminates the report's strings. */
bool anvil_report_parse(const struct anvil_mesh_frame_header *header, const void *body, int nranks,
			struct anvil_report *out);

struct anvil_records anvil_records_of(const struct anvil_mesh_frame_header *header, const void *body);
/* Returns the next record's data, or NULL if no whole record is left. */
const void *anvil_records_next(struct anvil_records *records, struct anvil_mesh_record *out);

#endif
