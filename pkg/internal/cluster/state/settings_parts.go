package state

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

// This file divides settings (values of the spec, such as a host's env) into parts (such as one variable), so that
// a plan can name the key that changes. Unlike the settings' own names, those of the parts are never stored.

// putLeaves calls put for each field of a JSON document, with its path. A list is one field.
func putLeaves(path string, text []byte, put func(path string, value []byte)) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(text, &fields) != nil {
		put(path, text)
		return
	}
	for name, value := range fields {
		putLeaves(path+"."+name, value, put)
	}
}

// putFields adds each field of a document under its path. describe returns the setting for a field's JSON.
func putFields[T any](s settings, path string, document T, describe func(path string, value []byte) setting) {
	text, _ := json.Marshal(document)
	putLeaves(path, text, func(path string, value []byte) {
		if !slices.Contains([]string{`""`, `"0s"`, "[]"}, string(value)) && !strings.HasSuffix(path, ".apiVersion") && !strings.HasSuffix(path, ".kind") {
			s.put(path, describe(path, value))
		}
	})
}

func secretField(_ string, value []byte) setting { return setting{value: string(value), secret: true} }

func publicField(_ string, value []byte) setting { return setting{value: string(value)} }

func secretFieldWith(parts func() settings) func(string, []byte) setting {
	return func(_ string, value []byte) setting { return setting{value: string(value), secret: true, parts: parts} }
}

// kubernetesField is for the configuration of Kubernetes' components. Only their arguments, variables and HTTP headers
// have room for a secret, and URLs for a password.
func kubernetesField(path string, value []byte) setting {
	isEnv := strings.HasSuffix(path, ".extraEnvs")
	var args []kubeadm.Arg
	if (isEnv || strings.HasSuffix(path, ".extraArgs")) && json.Unmarshal(value, &args) == nil {
		parts := settings{}
		for _, arg := range args {
			name := SpecItem(path + "." + arg.Name)
			text := strings.TrimPrefix(parts[name].value+", "+strconv.Quote(arg.Value), ", ") // An argument may be repeated.
			parts[name] = setting{value: text, secret: isEnv || clusterfile.LooksSecret(arg.Name) || clusterfile.LooksSecret(text)}
		}
		return setting{value: string(value), secret: true, parts: func() settings { return parts }}
	}
	return setting{value: string(value), secret: strings.Contains(path, ".staticPodURL") || clusterfile.LooksSecret(string(value))}
}

func envParts(env map[string]string, of string) settings {
	parts := settings{}
	for variable, value := range env {
		parts.put("env."+variable+of, setting{value: strconv.Quote(value), secret: true})
	}
	return parts
}

func valuesParts(pool clusterfile.Pool) settings {
	parts := settings{}
	for application, values := range pool.Values {
		putLeaves("values."+application, values, func(path string, value []byte) { parts.put(path+" of pool "+pool.Name, secretField(path, value)) })
	}
	return parts
}

// putEdits adds a part for each file. Several edits may change the same one.
func (s settings) putEdits(edits []storedFileEdit, name func(storedFileEdit) string) {
	for _, edit := range edits {
		item := SpecItem(name(edit))
		s[item] = setting{value: fmt.Sprintf("%s%#v", s[item].value, edit), secret: true}
	}
}

func configParts(edits []storedFileEdit) settings {
	parts := settings{}
	parts.putEdits(edits, func(e storedFileEdit) string {
		return strings.TrimSuffix("the Config for "+e.Path+" of application "+e.App, " of application ")
	})
	return parts
}

func appParts(all []storedApp) settings {
	parts := settings{}
	for _, app := range all {
		of := " of application " + app.Name
		maps.Copy(parts, envParts(app.Env, of))
		parts.putEdits(app.Files, func(e storedFileEdit) string { return "the file " + e.Path + of })
		if app.Commands != nil {
			parts.put("launch.cmds"+of, setting{value: fmt.Sprintf("%q", app.Commands), secret: true})
		}
	}
	return parts
}
