package portguard

import (
	"slices"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// Offsets in an Ethernet frame that holds IPv4. The loopback link has such a header too.
const (
	etherType   = 12
	ipHeader    = 14
	fragment    = ipHeader + 6
	protocol    = ipHeader + 9
	source      = ipHeader + 12
	destination = ipHeader + 16
	// These are behind an IP header of any length.
	sourcePort      = ipHeader
	destinationPort = ipHeader + 2
	tcpFlags        = ipHeader + 13
)

const (
	localhost      = 127<<24 | 1
	fragmentOffset = 0x1fff
	syn            = 0x02
)

// onlyRoot drops a SYN or SYN-ACK to or from one of the ports of 127.0.0.1, unless its socket is root's.
// A SYN cookie has no socket, and is dropped too: any listener can bring one about by a full backlog.
// With the scope clients, what comes from the ports passes.
func onlyRoot(ports []uint16, s scope) asm.Instructions {
	const packet, headerLength = asm.R6, asm.R7
	matchPort := func(offset int32) asm.Instructions {
		match := asm.Instructions{asm.LoadInd(asm.R0, headerLength, offset, asm.Half)}
		for _, port := range ports {
			match = append(match, asm.JEq.Imm(asm.R0, int32(port), "owner"))
		}
		return match
	}
	var answers asm.Instructions
	if s == clientsAndServers {
		answers = matchPort(sourcePort)
	}
	return ofIPv4(slices.Concat(
		asm.Instructions{
			asm.LoadAbs(protocol, asm.Byte),
			asm.JNE.Imm(asm.R0, unix.IPPROTO_TCP, "pass"),
			asm.LoadAbs(fragment, asm.Half),
			asm.JSet.Imm(asm.R0, fragmentOffset, "pass"),
			asm.LoadAbs(ipHeader, asm.Byte),
			asm.And.Imm(asm.R0, 0x0f),
			asm.LSh.Imm(asm.R0, 2),
			asm.Mov.Reg(headerLength, asm.R0),
			asm.LoadInd(asm.R0, headerLength, tcpFlags, asm.Byte),
			asm.And.Imm(asm.R0, syn),
			asm.JEq.Imm(asm.R0, 0, "pass"),
			asm.LoadAbs(destination, asm.Word),
			asm.JNE.Imm(asm.R0, localhost, "source"),
		},
		matchPort(destinationPort),
		asm.Instructions{
			asm.LoadAbs(source, asm.Word).WithSymbol("source"),
			asm.JNE.Imm(asm.R0, localhost, "pass"),
		},
		answers,
		asm.Instructions{
			asm.Ja.Label("pass"),
			asm.Mov.Reg(asm.R1, packet).WithSymbol("owner"),
			asm.FnGetSocketUid.Call(),
			asm.JEq.Imm(asm.R0, 0, "pass"),
		},
	))
}

// notFromLoopback drops what comes from 127.0.0.0/8. It looks at the host's answers and not at what
// pods send, which br_netfilter has by then made like the answer of a hostPort to a local client.
func notFromLoopback() asm.Instructions {
	return ofIPv4(asm.Instructions{
		asm.LoadAbs(source, asm.Byte),
		asm.JNE.Imm(asm.R0, 127, "pass"),
	})
}

// ofIPv4 makes a classifier that drops the IPv4 packets for which the checks do not jump to "pass".
func ofIPv4(checks asm.Instructions) asm.Instructions {
	const nextFilter, drop = -1, 2 // TC_ACT_UNSPEC and TC_ACT_SHOT
	return slices.Concat(
		asm.Instructions{
			asm.Mov.Reg(asm.R6, asm.R1), // where the loads look for the packet
			asm.LoadAbs(etherType, asm.Half),
			asm.JNE.Imm(asm.R0, unix.ETH_P_IP, "pass"),
		},
		checks,
		asm.Instructions{
			asm.Mov.Imm(asm.R0, drop),
			asm.Return(),
			asm.Mov.Imm(asm.R0, nextFilter).WithSymbol("pass"),
			asm.Return(),
		},
	)
}
