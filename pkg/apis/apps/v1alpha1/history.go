package v1alpha1

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
)

// HistoryEntry is one revision in a subset's history.
//
// +kubebuilder:object:generate=false
type HistoryEntry struct {
	// Number orders the history. A revision that becomes the target again gets a new number.
	Number int64
	// Revision is the revision's name, as shown in status.
	Revision string
	// Created is when the revision first became the target of any subset.
	Created metav1.Time
	// Template is the pod template with the subset's patch applied.
	Template *corev1.PodTemplateSpec
}

// HistorySelector selects the daemon's ControllerRevisions in its namespace.
func (u *UnitedDaemonSet) HistorySelector() labels.Selector {
	return labels.SelectorFromValidatedSet(labels.Set{HistoryLabel: u.ID()})
}

// History returns a subset's history, oldest first, from the ControllerRevisions that
// [UnitedDaemonSet.HistorySelector] selects. The last entry is the target revision. To roll back, set
// the subset's patch to [ReplacePatch] of an earlier entry's template. A listed pool's history is in its
// [DaemonPoolStatus] instead.
func History(subset string, revisions []appsv1.ControllerRevision) ([]HistoryEntry, error) {
	var history []HistoryEntry
	for i := range revisions {
		revision := &revisions[i]
		number := HistoryNumber(subset, revision)
		if number == 0 {
			continue
		}
		template, err := RevisionTemplate(revision)
		if err != nil {
			return nil, err
		}
		history = append(history, HistoryEntry{
			Number: number, Revision: revision.Labels[RevisionLabel], Created: revision.CreationTimestamp, Template: template,
		})
	}
	slices.SortFunc(history, func(a, b HistoryEntry) int { return cmp.Compare(a.Number, b.Number) })
	return history, nil
}

// HistoryNumber returns a revision's number in a subset's history, or 0 if it is not part of it.
func HistoryNumber(subset string, revision *appsv1.ControllerRevision) int64 {
	number, err := strconv.ParseInt(revision.Annotations[HistoryAnnotationPrefix+subset], 10, 64)
	if err != nil {
		return 0
	}
	return number
}

// RevisionTemplate reads the pod template of a ControllerRevision, whose data is a v1 PodTemplate.
func RevisionTemplate(revision *appsv1.ControllerRevision) (*corev1.PodTemplateSpec, error) {
	var stored corev1.PodTemplate
	if err := json.Unmarshal(revision.Data.Raw, &stored); err != nil {
		return nil, fmt.Errorf("ControllerRevision %s: %w", revision.Name, err)
	}
	if stored.APIVersion != "v1" || stored.Kind != "PodTemplate" {
		return nil, fmt.Errorf("ControllerRevision %s does not contain a v1 PodTemplate", revision.Name)
	}
	return &stored.Template, nil
}

// ReplacePatch returns the subset patch that results in exactly this template, for any base template.
func ReplacePatch(template *corev1.PodTemplateSpec) (*runtime.RawExtension, error) {
	raw, err := json.Marshal(struct {
		Directive string `json:"$patch"`
		*corev1.PodTemplateSpec
	}{"replace", template})
	if err != nil {
		return nil, err
	}
	return &runtime.RawExtension{Raw: raw}, nil
}

// Version returns a template's human-readable version: its label or annotation
// app.kubernetes.io/version, or else the tag, or the digest prefix, of its first container's image.
func Version(template *corev1.PodTemplateSpec) string {
	if version := cmp.Or(template.Labels[VersionLabel], template.Annotations[VersionLabel]); version != "" {
		return version
	}
	if len(template.Spec.Containers) == 0 {
		return ""
	}
	name, digest, _ := strings.Cut(template.Spec.Containers[0].Image, "@")
	_, tag, _ := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	return cmp.Or(tag, fmt.Sprintf("%.19s", digest), "latest")
}
