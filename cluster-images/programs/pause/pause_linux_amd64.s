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
	MOVQ $SIGCHLD, DI
	MOVQ $ignore<>(SB), SI
	MOVQ $0, DX
	MOVQ $SIGSET_SIZE, R10
	MOVQ $13, AX // rt_sigaction
	SYSCALL

	MOVQ $SIG_BLOCK, DI
	MOVQ $stop<>(SB), SI
	MOVQ $0, DX
	MOVQ $SIGSET_SIZE, R10
	MOVQ $14, AX // rt_sigprocmask
	SYSCALL

wait:
	MOVQ $stop<>(SB), DI
	MOVQ $0, SI
	MOVQ $0, DX
	MOVQ $SIGSET_SIZE, R10
	MOVQ $128, AX // rt_sigtimedwait
	SYSCALL

	// It fails with EINTR after the process was stopped and continued.
	CMPQ AX, $0
	JLT wait

	MOVQ $0, DI
	MOVQ $231, AX // exit_group
	SYSCALL
	RET
