package backup

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const (
	defaultSchedule = "12h"
	defaultKeep     = 5
	// MaxKeep limits Policy.Keep.
	MaxKeep = 1000
)

// Policy configures the backups that control planes keep on their own disks. The zero value is the default.
type Policy struct {
	// Schedule is an interval such as "6h", or a cron expression in UTC.
	Schedule string `json:"schedule,omitempty"`
	// Keep is the number of backups to keep of each kind. A kind is the reason for a backup, such as the schedule.
	Keep int `json:"keep,omitempty"`
	// Recipients are public keys of the encryption tool age. With none, backups are not encrypted.
	Recipients []string `json:"recipients,omitempty"`
}

// WithDefaults sets unset fields to their defaults.
func (p Policy) WithDefaults() Policy {
	p.Schedule, p.Keep = cmp.Or(p.Schedule, defaultSchedule), cmp.Or(p.Keep, defaultKeep)
	return p
}

// Encryption returns the encryption settings for the backups.
func (p Policy) Encryption() Encryption { return Encryption{Recipients: p.Recipients} }

// ParseSchedule returns a function that computes the time of the next backup from that of the last.
func (p Policy) ParseSchedule() (next func(time.Time) time.Time, err error) {
	text := p.WithDefaults().Schedule
	expression := text
	if _, err := time.ParseDuration(text); err == nil {
		expression = "@every " + text
	}
	if strings.Contains(text, "TZ=") {
		return nil, fmt.Errorf("the schedule %q has a time zone: specify the times in UTC", text)
	}
	schedule, err := cron.ParseStandard(expression)
	if err != nil {
		return nil, fmt.Errorf(`the schedule %q is neither an interval such as 6h nor a cron expression such as "0 3 * * *": %w`, text, err)
	}
	next = func(last time.Time) time.Time { return schedule.Next(last.UTC()) }
	first := next(time.Unix(0, 0))
	switch {
	case first.IsZero():
		return nil, fmt.Errorf("the schedule %q never matches a date: check its day and month", text)
	case next(first).Sub(first) < time.Minute:
		return nil, fmt.Errorf("the schedule %q is too short: use 1m or more", text)
	}
	return next, nil
}
