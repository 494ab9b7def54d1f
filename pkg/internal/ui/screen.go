package ui

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"golang.org/x/term"
)

// Select Graphic Rendition codes.
const (
	faint  = 2
	yellow = 33
)

// screen prints permanent lines. On a terminal it also shows live lines below them, which it redraws.
type screen struct {
	out io.Writer
	// size is nil unless out is a terminal that can move its cursor.
	size          func() (width, height int)
	color         bool
	liveLineCount int
}

func newScreen(out io.Writer) screen {
	file, isFile := out.(*os.File)
	// Windows' console prints escape codes as text unless virtual terminal mode is enabled.
	if !isFile || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" || runtime.GOOS == "windows" {
		return screen{out: out}
	}
	return screen{out: out, color: os.Getenv("NO_COLOR") == "", size: func() (int, int) {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			return width, height
		}
		return 80, 24
	}}
}

func (s *screen) colorize(code int, text string) string {
	if !s.color {
		return text
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", code, text)
}

func (s *screen) print(line string) { fmt.Fprint(s.out, s.erase()+line+"\n") }

// draw truncates lines to the terminal's size, as one that wraps or scrolls away could not be erased.
func (s *screen) draw(lines []string) {
	width, height := s.size()
	if room := max(height-2, 1); len(lines) > room {
		lines = append(lines[:room-1:room-1], fmt.Sprintf("  and %d more", len(lines)-room+1))
	}
	var frame strings.Builder
	frame.WriteString(s.erase())
	for _, line := range lines {
		fmt.Fprintf(&frame, "%.*s\n", width-1, line)
	}
	s.liveLineCount = len(lines)
	fmt.Fprint(s.out, frame.String())
}

func (s *screen) erase() string {
	if s.liveLineCount == 0 {
		return ""
	}
	code := fmt.Sprintf("\r\x1b[%dA\x1b[J", s.liveLineCount)
	s.liveLineCount = 0
	return code
}

// Repaint shows a page in place of the last one on a terminal, and elsewhere after it.
func Repaint(out io.Writer, page []byte) error {
	if newScreen(out).size != nil {
		page = append([]byte("\x1b[H\x1b[J"), page...)
	}
	_, err := out.Write(page)
	return err
}
