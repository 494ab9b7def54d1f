package host

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
)

// WriteAll writes files in parallel, in any order. It stops at the first failure.
func WriteAll(ctx context.Context, h Host, files []File) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, queue := range splitIntoQueues(files) {
		group.Go(func() error { return h.Write(ctx, queue...) })
	}
	return group.Wait()
}

// splitIntoQueues returns one list for each SSH session, so that all take about equally long to write. Each is sorted
// by size, so that small files share a command.
func splitIntoQueues(files []File) [][]File {
	queues, costs := make([][]File, min(len(files), uploadSessions)), make([]int64, min(len(files), uploadSessions))
	for _, file := range slices.SortedFunc(slices.Values(files), func(a, b File) int { return cmp.Compare(b.Size, a.Size) }) {
		shortest := slices.Index(costs, slices.Min(costs))
		queues[shortest] = append(queues[shortest], file)
		costs[shortest] += file.cost()
	}
	// If all queues began with a large file, they would wait for round trips at the same time, and the network
	// would be idle.
	for i := 1; i < len(queues); i += 2 {
		slices.Reverse(queues[i])
	}
	return queues
}

// cost is a file's size, plus what its SSH session could have sent during the round trips that the file takes.
// windowBytes is what one SSH session can send in a round trip.
func (f File) cost() int64 {
	switch {
	case f.usesSFTP():
		return f.Size + 7*windowBytes
	case f.Size >= uploadBatchBytes:
		return f.Size + 3*windowBytes
	}
	return f.Size
}
