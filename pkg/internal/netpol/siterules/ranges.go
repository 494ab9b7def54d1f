package siterules

import (
	"cmp"
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
)

// Range is an inclusive range of ports or of IPv4 addresses.
type Range struct{ First, Last uint32 }

// Ranges are sorted, and neither overlap nor touch. nftables rejects a set whose elements overlap.
type Ranges []Range

// AddressAsNumber returns an IPv4 address as it is in a Range.
func AddressAsNumber(address netip.Addr) uint32 { return binary.BigEndian.Uint32(address.AsSlice()) }

// Address is the inverse of AddressAsNumber.
func Address(number uint32) netip.Addr {
	var octets [4]byte
	binary.BigEndian.PutUint32(octets[:], number)
	return netip.AddrFrom4(octets)
}

func single(number uint32) Range { return Range{number, number} }

func rangeOf(prefix netip.Prefix) Range {
	first := AddressAsNumber(prefix.Masked().Addr())
	return Range{first, first | uint32(math.MaxUint32)>>prefix.Bits()}
}

func merge(ranges []Range) (merged Ranges) {
	for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b Range) int { return cmp.Compare(a.First, b.First) }) {
		if last := len(merged) - 1; last >= 0 && uint64(r.First) <= uint64(merged[last].Last)+1 {
			merged[last].Last = max(merged[last].Last, r.Last)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

func (rs Ranges) complement() (rest Ranges) {
	var next uint32
	for _, r := range rs {
		if r.First > next {
			rest = append(rest, Range{next, r.First - 1})
		}
		if r.Last == math.MaxUint32 {
			return rest
		}
		next = r.Last + 1
	}
	return append(rest, Range{next, math.MaxUint32})
}

// Contains reports whether a range has the number.
func (rs Ranges) Contains(number uint32) bool {
	i, _ := slices.BinarySearchFunc(rs, number, func(r Range, n uint32) int { return cmp.Compare(r.Last, n) })
	return i < len(rs) && rs[i].First <= number
}

func (b Block) ranges() Ranges {
	excluded := Ranges{rangeOf(b.CIDR)}.complement()
	for _, except := range b.Except {
		excluded = append(excluded, rangeOf(except))
	}
	return merge(excluded).complement()
}
