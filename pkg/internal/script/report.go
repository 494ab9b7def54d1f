package script

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

const (
	reportFormat  = 1
	maxReportSize = 4096
	maxErrorSize  = 200
)

// Report is a script's result on one node. It is the termination message of the pod that started the script.
type Report struct {
	// ExitStatus is nil if the script did not exit. Error then says why.
	ExitStatus *int32 `json:"exitStatus,omitempty"`
	Error      string `json:"error,omitempty"`
	// BootID identifies the boot in which the script started.
	BootID string `json:"bootID,omitempty"`
	// Output is encrypted.
	Output []byte `json:"output,omitempty"`
}

type versionedReport struct {
	Format int `json:"format"`
	Report
}

// Marshal returns the termination message.
func (r Report) Marshal() ([]byte, error) {
	// JSON needs up to six bytes for one of these characters, which could push the message past its limit.
	r.Error = strings.Map(func(c rune) rune {
		if c > '~' || !strconv.IsPrint(c) || strings.ContainsRune("<>&", c) {
			return ' '
		}
		return c
	}, r.Error)
	r.Error = r.Error[:min(len(r.Error), maxErrorSize)]
	return json.Marshal(versionedReport{reportFormat, r})
}

// ParseReport is the inverse of Marshal. For any other message it returns the report of a failure.
func ParseReport(message string) Report {
	var parsed versionedReport
	if len(message) > maxReportSize || json.Unmarshal([]byte(message), &parsed) != nil || parsed.Format != reportFormat || (parsed.ExitStatus == nil && parsed.Error == "") {
		return Report{Error: fmt.Sprintf("the node's report is not in format %d", reportFormat)}
	}
	return parsed.Report
}
