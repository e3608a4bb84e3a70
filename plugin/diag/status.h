/*
 * How `gin-anvil status` reaches a process: an abstract socket, which leaves no file behind, and on which each side
 * checks the other's user. One question and one answer pass. The answer brings a memory file, so the process never
 * waits for a reader.
 */
#ifndef ANVIL_DIAG_STATUS_H
#define ANVIL_DIAG_STATUS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#define ANVIL_STATUS_VERSION 1

struct anvil_status_question {
	uint32_t version;
	uint32_t most; /* entries of each topic */
	uint32_t dump;
};

/* The file has `dump_bytes` of dumped rings, and then the report. */
struct anvil_status_answer {
	uint32_t version;
	int32_t error; /* a negative errno: there is then no file */
	uint64_t dump_bytes;
};

union anvil_status_control {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

/* Containers may share a network and not their PIDs. `process` is a folder in /proc; `pid` is what it calls itself. */
socklen_t anvil_status_address(const char *process, long pid, struct sockaddr_un *out);

/* The monitor's side. One thread at a time calls these. Without a socket the process goes on, and cannot be asked. */
void anvil_status_open(void);
void anvil_status_close(void);
/* Answers whoever has asked, and waits for nobody. `dumps` is null unless they are wanted. */
void anvil_status_serve(void (*write_report)(FILE *text, FILE *dumps, uint32_t most));

#endif
