package dashboard

import (
	"bytes"
	"html/template"
	"net/http"
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"count":       ui.Count,
	"phase":       describePhase,
	"phaseHealth": healthOfPhase,
	"age":         func(t time.Time) string { return duration.ShortHumanDuration(max(time.Since(t), 0)) },
	"utc":         func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
}).ParseFS(files, "templates/*.html"))

// page is the data of the template that it names.
type page interface{ template() string }

// messagePage is shown in place of a page that cannot be built.
type messagePage struct{ Title, Text string }

func (messagePage) template() string { return "message" }

func render(w http.ResponseWriter, p page) {
	var html bytes.Buffer
	if err := templates.ExecuteTemplate(&html, p.template(), p); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = html.WriteTo(w) // The browser has gone.
}

// truncatedList is the start of a list, and how many items are left out.
type truncatedList[T any] struct {
	Items []T
	More  int
}

func truncate[T any](all []T, limit int) truncatedList[T] {
	return truncatedList[T]{all[:min(len(all), limit)], max(len(all)-limit, 0)}
}

// Total includes the items that are left out.
func (e truncatedList[T]) Total() int { return len(e.Items) + e.More }
