package portguard

import (
	"slices"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// Offsets in an Ethernet frame that contains IPv4. The loopback interface has such a header too.
const (
	etherType                = 12
	ipHeaderOffset           = 14
	fragment                 = ipHeaderOffset + 6
	protocol                 = ipHeaderOffset + 9
	sourceAddressOffset      = ipHeaderOffset + 12
	destinationAddressOffset = ipHeaderOffset + 16
	// Add the length of the IP header to these.
	sourcePortOffset      = ipHeaderOffset
	destinationPortOffset = ipHeaderOffset + 2
	tcpFlagsOffset        = ipHeaderOffset + 13
)

const (
	localhost      = 127<<24 | 1
	fragmentOffset = 0x1fff
	syn            = 0x02
)

// rootOnlyProgram drops a SYN or SYN-ACK to or from one of the ports of 127.0.0.1, unless its socket is root's. A
// SYN cookie has no socket, and is dropped too: any listener can trigger one by filling its backlog. With
// scopeClients only the client must be root, so packets from the ports pass.
func rootOnlyProgram(ports []uint16, s rootOnlyScope) asm.Instructions {
	const packet, headerLength = asm.R6, asm.R7
	matchPort := func(offset int32) asm.Instructions {
		match := asm.Instructions{asm.LoadInd(asm.R0, headerLength, offset, asm.Half)}
		for _, port := range ports {
			match = append(match, asm.JEq.Imm(asm.R0, int32(port), "owner"))
		}
		return match
	}
	var replies asm.Instructions
	if s == scopeClientsAndServers {
		replies = matchPort(sourcePortOffset)
	}
	return ipv4Classifier(slices.Concat(
		asm.Instructions{
			asm.LoadAbs(protocol, asm.Byte),
			asm.JNE.Imm(asm.R0, unix.IPPROTO_TCP, "pass"),
			asm.LoadAbs(fragment, asm.Half),
			asm.JSet.Imm(asm.R0, fragmentOffset, "pass"),
			asm.LoadAbs(ipHeaderOffset, asm.Byte),
			asm.And.Imm(asm.R0, 0x0f),
			asm.LSh.Imm(asm.R0, 2),
			asm.Mov.Reg(headerLength, asm.R0),
			asm.LoadInd(asm.R0, headerLength, tcpFlagsOffset, asm.Byte),
			asm.And.Imm(asm.R0, syn),
			asm.JEq.Imm(asm.R0, 0, "pass"),
			asm.LoadAbs(destinationAddressOffset, asm.Word),
			asm.JNE.Imm(asm.R0, localhost, "source"),
		},
		matchPort(destinationPortOffset),
		asm.Instructions{
			asm.LoadAbs(sourceAddressOffset, asm.Word).WithSymbol("source"),
			asm.JNE.Imm(asm.R0, localhost, "pass"),
		},
		replies,
		asm.Instructions{
			asm.Ja.Label("pass"),
			asm.Mov.Reg(asm.R1, packet).WithSymbol("owner"),
			asm.FnGetSocketUid.Call(),
			asm.JEq.Imm(asm.R0, 0, "pass"),
		},
	))
}

// dropLoopbackSourceProgram drops packets from 127.0.0.0/8 on the pod bridge, so that pods cannot connect to the
// host's loopback ports. It filters the host's replies and not the pods' packets, because after br_netfilter those look
// like a hostPort's reply to a local client.
func dropLoopbackSourceProgram() asm.Instructions {
	return ipv4Classifier(asm.Instructions{
		asm.LoadAbs(sourceAddressOffset, asm.Byte),
		asm.JNE.Imm(asm.R0, 127, "pass"),
	})
}

// ipv4Classifier makes a classifier that drops the IPv4 packets for which the checks do not jump to "pass".
func ipv4Classifier(checks asm.Instructions) asm.Instructions {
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
