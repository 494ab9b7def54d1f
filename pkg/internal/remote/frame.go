package remote

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
)

// A frame is one byte of frameKind, the payload's length in four bytes, and the payload. Unknown kinds are ignored.
type frameKind byte

const (
	heartbeatFrame frameKind = iota
	requestFrame
	stdinFrame
	stdinEndFrame
	resizeFrame
	stdoutFrame
	stderrFrame
	exitFrame
)

const (
	headerSize = 5
	chunkSize  = 32 << 10
	// maxPayload fits a Request whose command JSON has escaped at every byte.
	maxPayload = 8 * MaxCommandBytes
)

func readFrame(r io.Reader) (frameKind, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxPayload {
		return 0, nil, fmt.Errorf("a frame has %d bytes, and the limit is %d", size, maxPayload)
	}
	payload := make([]byte, size)
	_, err := io.ReadFull(r, payload)
	return frameKind(header[0]), payload, err
}

// Sender writes one direction of a session. It is safe for concurrent use.
type Sender struct {
	mu    sync.Mutex
	w     io.Writer
	flush func() error
}

// NewSender returns a Sender that calls flush, unless it is nil, after each frame.
func NewSender(w io.Writer, flush func() error) *Sender { return &Sender{w: w, flush: flush} }

func (s *Sender) send(kind frameKind, payload []byte) error {
	frame := append(binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(len(payload))), payload...)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.w.Write(frame); err != nil || s.flush == nil {
		return err
	}
	return s.flush()
}

func sendJSON[T any](s *Sender, kind frameKind, value T) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.send(kind, payload)
}

// Heartbeat sends a frame without content.
func (s *Sender) Heartbeat() error { return s.send(heartbeatFrame, nil) }

// Exit sends a session's last frame.
func (s *Sender) Exit(exit Exit) error { return sendJSON(s, exitFrame, exit) }

// Stdout returns the writer of the program's standard output.
func (s *Sender) Stdout() io.Writer { return streamWriter{s, stdoutFrame} }

// Stderr returns the writer of the program's standard error.
func (s *Sender) Stderr() io.Writer { return streamWriter{s, stderrFrame} }

type streamWriter struct {
	sender *Sender
	kind   frameKind
}

func (w streamWriter) Write(p []byte) (n int, err error) {
	for chunk := range slices.Chunk(p, chunkSize) {
		if err := w.sender.send(w.kind, chunk); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

// ReadRequest reads and validates a session's first frame. It rejects unknown fields, so that no option of a newer
// yurtadm is ignored.
func ReadRequest(r io.Reader) (request Request, err error) {
	kind, payload, err := readFrame(r)
	if err != nil {
		return request, err
	} else if kind != requestFrame {
		return request, errors.New("a session must start with a request")
	}
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return request, fmt.Errorf("the request is invalid: %w\nif your yurtadm is newer than the node's programs, omit its new options", err)
	}
	return request, request.Validate()
}

// ReceiveInput passes on the frames after the request, until r fails. It closes stdin when the user's input ends. Input
// that the program no longer reads is dropped.
func ReceiveInput(r io.Reader, stdin io.WriteCloser, resize func(WindowSize)) {
	for {
		kind, payload, err := readFrame(r)
		var size WindowSize
		switch {
		case err != nil:
			return
		case kind == stdinFrame:
			_, _ = stdin.Write(payload)
		case kind == stdinEndFrame:
			_ = stdin.Close()
		case kind == resizeFrame && json.Unmarshal(payload, &size) == nil:
			resize(size)
		}
	}
}

// receiveOutput returns the Err of the session's Exit.
func receiveOutput(r io.Reader, stdout, stderr io.Writer) error {
	for {
		kind, payload, err := readFrame(r)
		switch {
		case err != nil:
			return fmt.Errorf("%w: %w", ErrConnectionLost, err)
		case kind == stdoutFrame:
			_, err = stdout.Write(payload)
		case kind == stderrFrame:
			_, err = stderr.Write(payload)
		case kind == exitFrame:
			var exit Exit
			if err = json.Unmarshal(payload, &exit); err == nil {
				return exit.Err()
			}
		}
		if err != nil {
			return err
		}
	}
}
