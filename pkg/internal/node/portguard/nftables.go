package portguard

import (
	"encoding/binary"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
)

// fallbackChains returns the chains that reserve ports for root on a kernel without tc filters. They are in the
// pod network's table, because every version of yurtadm removes that table on reset. The pod network daemon
// changes only its own chains there.
func fallbackChains() (output, prerouting *nftables.Chain) {
	table := &nftables.Table{Family: nftables.TableFamilyIPv4, Name: network.NftablesTable}
	chain := func(name string, hook *nftables.ChainHook) *nftables.Chain {
		return &nftables.Chain{Table: table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityRaw}
	}
	return chain("loopback-output", nftables.ChainHookOutput), chain("loopback-prerouting", nftables.ChainHookPrerouting)
}

func ensureRules(s rootOnlyScope, replace bool) error {
	conn := &nftables.Conn{}
	output, prerouting := fallbackChains()
	hasRules := func(chain *nftables.Chain) bool {
		rules, err := conn.GetRules(chain.Table, chain)
		return err == nil && len(rules) > 0
	}
	if !replace && hasRules(output) && hasRules(prerouting) {
		return nil
	}
	conn.AddTable(output.Table)
	setRules := func(chain *nftables.Chain, rules ...[]expr.Any) {
		conn.FlushChain(conn.AddChain(chain))
		for _, rule := range rules {
			conn.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: rule})
		}
	}
	setRules(output, rootOnlyRules(Ports(), s)...)
	setRules(prerouting, slices.Concat(
		compare(&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1}, expr.CmpOpNeq, append([]byte(loopback), 0)),
		matchField(expr.PayloadBaseNetworkHeader, destinationAddressOffset, 127),
		verdict(expr.VerdictDrop),
	))
	return conn.Flush()
}

// rootOnlyRules is the nftables equivalent of rootOnlyProgram. A packet that has no socket does not match "meta skuid 0".
func rootOnlyRules(ports []uint16, s rootOnlyScope) [][]expr.Any {
	matchSYN := slices.Concat(
		compare(&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, expr.CmpOpEq, []byte{unix.IPPROTO_TCP}),
		[]expr.Any{&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: tcpFlagsOffset - ipHeaderOffset, Len: 1}},
		compare(&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{syn}, Xor: []byte{0}}, expr.CmpOpEq, []byte{syn}),
	)
	rules := [][]expr.Any{slices.Concat(compare(&expr.Meta{Key: expr.MetaKeySKUID, Register: 1}, expr.CmpOpEq, make([]byte, 4)), verdict(expr.VerdictAccept))}
	drop := func(address, port uint32) {
		for _, number := range ports {
			rules = append(rules, slices.Concat(
				matchField(expr.PayloadBaseNetworkHeader, address, 127, 0, 0, 1), matchSYN,
				matchField(expr.PayloadBaseTransportHeader, port, binary.BigEndian.AppendUint16(nil, number)...), verdict(expr.VerdictDrop),
			))
		}
	}
	if drop(destinationAddressOffset, destinationPortOffset); s == scopeClientsAndServers {
		drop(sourceAddressOffset, sourcePortOffset)
	}
	return rules
}

// matchField matches the bytes at one of the offsets in bpf.go, which include an Ethernet header.
func matchField(base expr.PayloadBase, offset uint32, value ...byte) []expr.Any {
	return compare(&expr.Payload{DestRegister: 1, Base: base, Offset: offset - ipHeaderOffset, Len: uint32(len(value))}, expr.CmpOpEq, value)
}

func compare(load expr.Any, op expr.CmpOp, value []byte) []expr.Any {
	return []expr.Any{load, &expr.Cmp{Register: 1, Op: op, Data: value}}
}

func verdict(kind expr.VerdictKind) []expr.Any { return []expr.Any{&expr.Verdict{Kind: kind}} }

func removeRules() error {
	conn := &nftables.Conn{}
	output, prerouting := fallbackChains()
	for _, chain := range []*nftables.Chain{output, prerouting} {
		// This also fails on a kernel that has no nftables.
		if _, err := conn.ListChain(chain.Table, chain.Name); err == nil {
			conn.FlushChain(chain)
			conn.DelChain(chain)
		}
	}
	return conn.Flush()
}
