#include "textflag.h"

#define SIGCHLD 17
#define SIG_BLOCK 0
#define SIGSET_SIZE 8

// A struct sigaction with the handler SIG_IGN.
DATA ignore<>+0(SB)/8, $1
GLOBL ignore<>(SB), RODATA, $32

// The set of SIGINT and SIGTERM.
DATA stop<>+0(SB)/8, $0x4002
GLOBL stop<>(SB), RODATA, $8

TEXT ·pause(SB), NOSPLIT|NOFRAME, $0-0
	MOVD $SIGCHLD, R0
	MOVD $ignore<>(SB), R1
	MOVD $0, R2
	MOVD $SIGSET_SIZE, R3
	MOVD $134, R8 // rt_sigaction
	SVC

	MOVD $SIG_BLOCK, R0
	MOVD $stop<>(SB), R1
	MOVD $0, R2
	MOVD $SIGSET_SIZE, R3
	MOVD $135, R8 // rt_sigprocmask
	SVC

wait:
	MOVD $stop<>(SB), R0
	MOVD $0, R1
	MOVD $0, R2
	MOVD $SIGSET_SIZE, R3
	MOVD $137, R8 // rt_sigtimedwait
	SVC

	// It fails with EINTR after the process was stopped and continued.
	CMP $0, R0
	BLT wait

	MOVD $0, R0
	MOVD $94, R8 // exit_group
	SVC
	RET
