package remote

import (
	"context"
	"errors"
	"io"
	"sync"
)

// ErrConnectionLost means that a session has ended without an exit status.
var ErrConnectionLost = errors.New("the connection was lost before the command ended")

// Streams are the caller's end of a session.
type Streams struct {
	// Stdin is nil if there is no input.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Resizes has the terminal's new sizes. It may be nil.
	Resizes <-chan WindowSize
	// Frames, if set, replaces Stdin and Resizes with another session's input, which is already encoded.
	Frames io.Reader
}

// Post starts an HTTP request with a streamed body, and returns the body of its successful response.
type Post func(ctx context.Context, body io.Reader) (io.ReadCloser, error)

// Run runs a session, and returns an error unless its program exits with status 0. A read of the input may still be
// blocked then.
func Run(ctx context.Context, post Post, request Request, streams Streams) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	body, input := io.Pipe()
	context.AfterFunc(ctx, func() { _ = input.CloseWithError(ctx.Err()) })
	sender, accepted := NewSender(input, nil), make(chan struct{})
	go func() {
		_ = sendJSON(sender, requestFrame, request) // post reports the failure.
		// Input that is sent to a server that refuses the request could make its response get lost.
		select {
		case <-accepted:
			streams.sendInput(ctx, sender, input)
		case <-ctx.Done():
		}
	}()
	response, err := post(ctx, body)
	if err != nil {
		return err
	}
	close(accepted)
	response = CloseWhenDone(ctx, response)
	defer response.Close()
	return receiveOutput(response, streams.Stdout, streams.Stderr)
}

// sendInput ignores errors of the connection, which the output reports.
func (s Streams) sendInput(ctx context.Context, sender *Sender, raw io.Writer) {
	if s.Frames != nil {
		_, _ = io.Copy(raw, s.Frames)
		return
	}
	go func() {
		if s.Stdin != nil {
			_, _ = io.Copy(streamWriter{sender, stdinFrame}, s.Stdin)
		}
		_ = sender.send(stdinEndFrame, nil)
	}()
	for {
		select {
		case size := <-s.Resizes:
			_ = sendJSON(sender, resizeFrame, size)
		case <-ctx.Done():
			return
		}
	}
}

// CloseWhenDone closes a response's body when ctx ends. The HTTP/2 client does not watch a request's context while it
// waits to send more of the request's body.
func CloseWhenDone(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	closeOnce := sync.OnceValue(body.Close)
	context.AfterFunc(ctx, func() { _ = closeOnce() })
	return readCloser{body, closeOnce}
}

type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }
