package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/nodeaccess"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const (
	maxJournalLines = 5000
	maxJournalBytes = 4 << 20
	journalTimeout  = time.Minute
)

// journalQuery is the form on a node's page. Without Lines, the page reads no journal.
type journalQuery struct{ Unit, Lines string }

func newJournalQuery(r *http.Request) journalQuery {
	return journalQuery{strings.TrimSpace(r.FormValue("unit")), r.FormValue("lines")}
}

// journal may have both an error and the text that was read before it.
type journal struct {
	Time time.Time
	Text string
	Err  error
}

func (journal) template() string { return "journal" }

func (s *server) readJournal(r *http.Request, _ *snapshot) page {
	query := newJournalQuery(r)
	lines, err := strconv.Atoi(query.Lines)
	if err != nil || lines < 1 || lines > maxJournalLines {
		return journal{Err: fmt.Errorf("the number of lines must be from 1 to %d\nfor more, run yurtadm node logs", maxJournalLines)}
	}
	ctx, cancel := context.WithTimeout(r.Context(), journalTimeout)
	defer cancel()
	var text limitedText
	ownSession, err := s.cluster.Fork(ctx, ui.NewProgress(&text, ui.Options{Quiet: true}))
	if err == nil { // The control plane records this in the history.
		err = nodeaccess.Journal(ctx, ownSession, r.PathValue("name"), nodeaccess.JournalOptions{Tail: lines, Units: strings.Fields(query.Unit)}, &text)
	}
	return journal{time.Now(), text.text.String(), ownSession.Close(err)}
}

// limitedText keeps a node from filling the dashboard's memory.
type limitedText struct{ text strings.Builder }

func (t *limitedText) Write(p []byte) (int, error) {
	if t.text.Len()+len(p) > maxJournalBytes {
		return 0, fmt.Errorf("these lines are longer than the limit of %s\nask for fewer, or run yurtadm node logs", ui.Bytes(maxJournalBytes))
	}
	return t.text.Write(p)
}
