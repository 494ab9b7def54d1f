// Package certprune removes old certificate files. The kubelet and yurthub write NAME-TIME.pem at each renewal,
// point the link NAME-current.pem to it, and never remove the earlier files and their keys.
package certprune

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// keep is how many files stay besides the current one.
const keep = 2

// Run prunes the directories every hour, until ctx ends.
func Run(ctx context.Context, dirs []string, log *slog.Logger) {
	var outdated []string
	for ticks := time.Tick(time.Hour); ; {
		var err error
		if outdated, err = prune(dirs, outdated); err != nil {
			log.Warn("cannot remove an old certificate file", "cause", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// prune removes only the files that were also outdated at the previous call. Under a wrong clock, a new file looks
// outdated until its link is written.
func prune(dirs, outdatedBefore []string) (outdated []string, err error) {
	for _, dir := range dirs {
		links, _ := filepath.Glob(filepath.Join(dir, "*-current.pem"))
		for _, link := range links {
			for _, file := range listOutdated(link) {
				if slices.Contains(outdatedBefore, file) {
					err = errors.Join(err, os.Remove(file))
				} else {
					outdated = append(outdated, file)
				}
			}
		}
	}
	return outdated, err
}

func listOutdated(link string) []string {
	current, err := os.Stat(link)
	if err != nil || current.Size() == 0 {
		return nil
	}
	files, _ := filepath.Glob(strings.TrimSuffix(link, "current.pem") + "????-??-??-??-??-??.pem")
	files = slices.DeleteFunc(files, func(file string) bool {
		info, err := os.Stat(file)
		return err != nil || os.SameFile(info, current)
	})
	return files[:max(0, len(files)-keep)]
}
