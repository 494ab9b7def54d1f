package delta

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

// Apply writes the target of a delta, and never more than maxSize bytes. After an error, the data written to w must
// be discarded. It allocates at most ApplyMemory.
//
// Apply detects damage, but the delta itself says what its result must be. So the caller must verify the result
// against a digest that it trusts.
func Apply(ctx context.Context, w io.Writer, base *io.SectionReader, delta io.Reader, maxSize int64) error {
	if err := checkHeader(delta, base); err != nil {
		return err
	}
	decoder, err := zstd.NewReader(delta, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindow), zstd.WithDecoderMaxMemory(zstdWindow))
	if err != nil {
		return err
	}
	defer decoder.Close()
	stream, sum := bufio.NewReader(decoder), sha256.New()
	buffer := make([]byte, maxChunkSize)
	var s sections
	for _, section := range s.inOrder() {
		*section = make([]byte, maxChunkSize)
	}
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		size, err := readSize(stream)
		if err != nil {
			return damaged(err)
		}
		if size == 0 {
			return checkTrailer(stream, sum.Sum(nil))
		}
		if maxSize -= int64(size); maxSize < 0 {
			return ErrTooLarge
		}
		if err := s.read(stream); err != nil {
			return damaged(err)
		}
		chunk := buffer[:size]
		if err := s.decode(chunk, base); err != nil {
			return err
		}
		sum.Write(chunk)
		if _, err := w.Write(chunk); err != nil {
			return err
		}
	}
}

// damaged does not wrap its cause, because a reader would take a wrapped io.EOF for the regular end.
func damaged(cause error) error {
	return fmt.Errorf("%w: %w", ErrDamaged, errors.New(cause.Error()))
}

func checkHeader(delta io.Reader, base *io.SectionReader) error {
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(delta, header); err != nil {
		return damaged(err)
	}
	rest, isDelta := bytes.CutPrefix(header, []byte(magic))
	if !isDelta {
		return damaged(errors.New("it has no header"))
	}
	if rest[0] != Format {
		return fmt.Errorf("%w: it has format %d, and this program supports format %d", ErrFormat, rest[0], Format)
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(base, 0, base.Size())); err != nil {
		return fmt.Errorf("read the base: %w", err)
	}
	if !bytes.Equal(sum.Sum(nil), rest[1:]) {
		return fmt.Errorf("%w: it needs sha256:%x, and the base is sha256:%x", ErrWrongBase, rest[1:], sum.Sum(nil))
	}
	return nil
}

func checkTrailer(stream io.Reader, sum []byte) error {
	trailer, err := io.ReadAll(io.LimitReader(stream, sha256.Size+1))
	if err != nil {
		return damaged(err)
	}
	if !bytes.Equal(trailer, sum) {
		return damaged(errors.New("its result has the wrong digest"))
	}
	return nil
}

func readSize(stream io.ByteReader) (int, error) {
	size, err := binary.ReadUvarint(stream)
	if err == nil && size > maxChunkSize {
		return 0, fmt.Errorf("it has a chunk of %d bytes", size)
	}
	return int(size), err
}

func (s *sections) read(stream *bufio.Reader) error {
	for _, section := range s.inOrder() {
		size, err := readSize(stream)
		if err != nil {
			return err
		}
		*section = (*section)[:size]
		if _, err := io.ReadFull(stream, *section); err != nil {
			return err
		}
	}
	return nil
}

// decode fills chunk. Each command copies a range of the base, and then appends literals, which are new bytes.
// It checks only what could make it fail or loop: the digest in the trailer detects all other damage.
func (s *sections) decode(chunk []byte, base *io.SectionReader) error {
	commands, literals := bytes.NewReader(s.commands), s.literals
	fixes := corrector{gaps: s.gaps, corrections: s.corrections}
	fixes.advance()
	for at, position := 0, int64(0); at < len(chunk); {
		seek, seekErr := binary.ReadVarint(commands)
		copied, copyErr := readSize(commands)
		literal, literalErr := readSize(commands)
		if err := errors.Join(seekErr, copyErr, literalErr); err != nil {
			return damaged(err)
		}
		position += seek
		if position < 0 || position > base.Size()-int64(copied) || literal > len(literals) || copied+literal > len(chunk)-at {
			return damaged(errors.New("a command is out of range"))
		}
		if err := readAt(base, chunk[at:at+copied], position); err != nil {
			return fmt.Errorf("read the base: %w", err)
		}
		fixes.correct(chunk, at, at+copied)
		copy(chunk[at+copied:], literals[:literal])
		at, position, literals = at+copied+literal, position+int64(copied), literals[literal:]
	}
	return nil
}

// corrector applies a chunk's corrections, in order. A correction is a value to add to a byte that was copied from the
// base, and its gap is the distance from the previous corrected byte. An addition carries over into the next byte.
type corrector struct {
	gaps, corrections []byte
	// The next correction.
	position int
	value    int8
}

func (c *corrector) advance() {
	gap, size := binary.Uvarint(c.gaps)
	if size <= 0 || len(c.corrections) == 0 || gap >= uint64(maxChunkSize-c.position) {
		c.position = maxChunkSize
		return
	}
	c.position, c.value = c.position+int(gap), int8(c.corrections[0])
	c.gaps, c.corrections = c.gaps[size:], c.corrections[1:]
}

func (c *corrector) correct(chunk []byte, start, end int) {
	for at, carry := start, 0; ; at++ {
		if carry == 0 {
			at = max(at, c.position)
		}
		if at >= end {
			return
		}
		var value int8
		if at == c.position {
			value = c.value
			c.advance()
		}
		chunk[at], carry = addCorrection(chunk[at], value, carry)
	}
}
