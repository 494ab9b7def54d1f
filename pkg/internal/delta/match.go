package delta

import "encoding/binary"

const (
	// minGain is how many more bytes a new alignment must match than the current one, to be worth a copy command.
	minGain = 8
	// maxCompared limits the work for one candidate, which keeps the time linear for repetitive input.
	maxCompared = 256
)

// matcher encodes the chunks of a target. An alignment is the position in the base that corresponds to the start of
// the chunk. The matcher keeps an alignment through bytes that differ, until the index offers a better one.
type matcher struct {
	index     index
	base      *pageCache
	alignment int64

	chunk []byte
	out   sections
	// copiedUpTo is the position in the base after the last copy, and lastCorrected is a position in the chunk.
	copiedUpTo    int64
	lastCorrected int
}

// encode returns a chunk's copy commands, literals and corrections. They are valid until the next call.
func (m *matcher) encode(chunk []byte) *sections {
	m.chunk, m.copiedUpTo, m.lastCorrected = chunk, 0, 0
	for _, section := range m.out.inOrder() {
		*section = (*section)[:0]
	}
	start := 0 // of the part that is not encoded yet
	for at := 0; at+keySize <= len(chunk); at++ {
		if m.matches(at, m.alignment) {
			continue
		}
		position, found := m.index.find(chunk[at:])
		if !found {
			continue
		}
		next := position - int64(at)
		length, gain := m.compare(at, next)
		if length < keySize || gain < minGain {
			continue
		}
		copyEnd, nextStart := m.split(start, at, next)
		m.addRange(start, copyEnd, nextStart)
		start, m.alignment = nextStart, next
		at += length - 1
	}
	m.addRange(start, m.extendForward(start, len(chunk)), len(chunk))
	m.alignment += int64(len(chunk))
	return &m.out
}

func (m *matcher) matches(at int, alignment int64) bool {
	return m.base.at(alignment+int64(at)) == int(m.chunk[at])
}

// score is positive for a range in which most bytes match.
func (m *matcher) score(at int, alignment int64) int {
	if m.matches(at, alignment) {
		return 1
	}
	return -1
}

// compare returns the length of the exact match with the next alignment, and how many of those bytes the current
// alignment does not match.
func (m *matcher) compare(at int, next int64) (length, gain int) {
	for limit := min(maxCompared, len(m.chunk)-at); length < limit && m.matches(at+length, next); length++ {
		if !m.matches(at+length, m.alignment) {
			gain++
		}
	}
	return length, gain
}

// extendForward returns where a copy from start with the current alignment should end.
func (m *matcher) extendForward(start, limit int) int {
	end, score, best := start, 0, 0
	for at := start; at < limit && m.base.at(m.alignment+int64(at)) >= 0; at++ {
		if score += m.score(at, m.alignment); score > best {
			end, best = at+1, score
		}
	}
	return end
}

// split divides the bytes from start to end into a copy with the current alignment, literals, and the beginning of the
// copy with the next alignment.
func (m *matcher) split(start, end int, next int64) (copyEnd, nextStart int) {
	copyEnd, nextStart = m.extendForward(start, end), end
	for at, score, best := end-1, 0, 0; at >= start && next+int64(at) >= 0 && score > best-maxCompared; at-- {
		if score += m.score(at, next); score > best {
			nextStart, best = at, score
		}
	}
	if copyEnd <= nextStart {
		return copyEnd, nextStart
	}
	border := nextStart
	for at, score, best := nextStart, 0, 0; at < copyEnd; at++ {
		if score += m.score(at, m.alignment) - m.score(at, next); score > best {
			border, best = at+1, score
		}
	}
	return border, border
}

// addRange encodes a copy from start to copyEnd, and literals from there to end. Each copied byte that differs gets a
// correction, which is added to it, and a gap, which is its distance from the last corrected byte. The addition
// carries into the next byte, as in a little-endian number.
func (m *matcher) addRange(start, copyEnd, end int) {
	if start == end {
		return
	}
	out, seek := &m.out, int64(0)
	if copyEnd > start {
		seek, m.copiedUpTo = m.alignment+int64(start)-m.copiedUpTo, m.alignment+int64(copyEnd)
	}
	out.commands = binary.AppendVarint(out.commands, seek)
	out.commands = binary.AppendUvarint(out.commands, uint64(copyEnd-start))
	out.commands = binary.AppendUvarint(out.commands, uint64(end-copyEnd))
	out.literals = append(out.literals, m.chunk[copyEnd:end]...)
	for at, carry := start, 0; at < copyEnd; at++ {
		base := byte(m.base.at(m.alignment + int64(at)))
		correction := int8(m.chunk[at] - base - byte(carry))
		if correction != 0 {
			out.gaps = binary.AppendUvarint(out.gaps, uint64(at-m.lastCorrected))
			out.corrections = append(out.corrections, byte(correction))
			m.lastCorrected = at
		}
		_, carry = addCorrection(base, correction, carry)
	}
}
