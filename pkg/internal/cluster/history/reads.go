package history

import (
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// NodeLogsCommand starts the command of an entry that records a read of a node's journal.
const NodeLogsCommand = "yurtadm node logs"

// maxReads keeps such entries from pushing the changes out of a full history.
const maxReads = 300

// dropOldReads makes room in a full history, as long as it has more than maxReads reads.
func dropOldReads(entries Entries) Entries {
	isRead := func(e Entry) bool { return strings.HasPrefix(e.Command, NodeLogsCommand+" ") }
	excess := min(len(entries)-maxEntries, len(lists.Filter(entries, isRead))-maxReads)
	return slices.DeleteFunc(entries, func(e Entry) bool {
		if excess <= 0 || !isRead(e) {
			return false
		}
		excess--
		return true
	})
}
