package host

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
)

// WriteAll puts files in place side by side, in no order. It stops at the first that fails.
func WriteAll(ctx context.Context, h Host, files []File) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, lane := range splitIntoLanes(files) {
		group.Go(func() error { return h.Write(ctx, lane...) })
	}
	return group.Wait()
}

// splitIntoLanes makes lists that take about equally long to write. Each is sorted by size, so that small files share a command.
func splitIntoLanes(files []File) [][]File {
	lanes, costs := make([][]File, min(len(files), uploadSessions)), make([]int64, min(len(files), uploadSessions))
	for _, file := range slices.SortedFunc(slices.Values(files), func(a, b File) int { return cmp.Compare(b.Size, a.Size) }) {
		shortest := slices.Index(costs, slices.Min(costs))
		lanes[shortest] = append(lanes[shortest], file)
		costs[shortest] += file.cost()
	}
	// Lanes that all begin with a large file would wait for their round trips together, and leave the link idle.
	for i := 1; i < len(lanes); i += 2 {
		slices.Reverse(lanes[i])
	}
	return lanes
}

// cost is a file's size, and what its session could have sent during the round trips that the file takes.
func (f File) cost() int64 {
	switch {
	case f.usesSFTP():
		return f.Size + 7*windowBytes
	case f.Size >= batchBytes:
		return f.Size + 3*windowBytes
	}
	return f.Size
}
