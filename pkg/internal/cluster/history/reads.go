package history

import (
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// NodeLogsCommand starts the command of an entry that records a read of a node's journal.
const NodeLogsCommand = "yurtadm node logs"

// maxLogReads keeps such entries from pushing the changes out of a full history.
const maxLogReads = 300

// dropOldNodeLogsEntries makes room in a full history, as long as it has more than maxLogReads reads.
func dropOldNodeLogsEntries(entries Entries) Entries {
	isRead := func(e Entry) bool { return strings.HasPrefix(e.Command, NodeLogsCommand+" ") }
	excess := min(len(entries)-maxEntries, len(lists.Filter(entries, isRead))-maxLogReads)
	return slices.DeleteFunc(entries, func(e Entry) bool {
		if excess <= 0 || !isRead(e) {
			return false
		}
		excess--
		return true
	})
}
