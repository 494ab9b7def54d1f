package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// CheckStore has a control plane check its image store. The report is nil if its yurt-node comes
// from a cluster image that has no such check.
func (h *Host) CheckStore(ctx context.Context) (*store.Report, error) {
	out, err := host.Output(ctx, h.Conn, host.Cmd(nodeconfig.Program, "check-store"))
	if exit, ok := errors.AsType[*host.ExitError](err); ok && strings.Contains(exit.Stderr, "unknown command") {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var report store.Report
	if err := json.Unmarshal(out, &report); err != nil {
		return nil, fmt.Errorf("read the output of yurt-node check-store: %w", err)
	}
	if report.Format != store.ReportFormat {
		return nil, fmt.Errorf("yurt-node check-store reports in format %d, and this yurtadm reads %d\nuse a newer yurtadm", report.Format, store.ReportFormat)
	}
	return &report, nil
}
