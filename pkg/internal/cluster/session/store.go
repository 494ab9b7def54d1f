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

// CheckImageStore verifies the image store on a control plane. The report is nil if the host's yurt-node is too old
// to have this check.
func (h *Host) CheckImageStore(ctx context.Context) (*store.Report, error) {
	out, err := host.Output(ctx, h.Conn, host.Cmd(nodeconfig.YurtNodePath, "check-store"))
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
		return nil, fmt.Errorf("yurt-node check-store reports in format %d, but this yurtadm supports %d\nuse a newer yurtadm", report.Format, store.ReportFormat)
	}
	return &report, nil
}
