# How kwok simulates the kubelet. The Go package's comment lists the keywords in image names.
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokConfiguration
options:
  podPlayStageParallelism: 32
  nodePlayStageParallelism: 16
  nodeLeaseParallelism: 16
  podsOnNodeSyncParallelism: 4
  enablePodsOnNodeSyncListPager: false
---
# A node reports its status when it is new, has reconnected, or its health has changed.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: node-report}
spec:
  resourceRef: {apiGroup: v1, kind: Node}
  selector:
    matchExpressions:
    - jq:
        operator: In
        values: ["true"]
        key: |
          [.status.conditions[]? | select(.type == "Ready").status]
          != [if .metadata.labels["kwok.yurtadm.io/broken"] then "False" else "True" end]
  steps:
  - patch:
      subresource: status
      root: status
      type: strategic
      template: |
        {{ $now := Now }}
        {{ $broken := index .metadata.labels "kwok.yurtadm.io/broken" }}
        conditions:
        {{ range NodeConditions }}
        - type: {{ .type }}
          status: {{ if $broken }}"False"{{ else }}{{ .status | Quote }}{{ end }}
          reason: {{ .reason }}
          message: ""
          lastHeartbeatTime: {{ $now | Quote }}
          lastTransitionTime: {{ $now | Quote }}
        {{ end }}
---
# A healthy pod becomes ready, also after its node was disconnected.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-ready}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - jq:
        operator: In
        values: ["true"]
        key: |
          .metadata.deletionTimestamp == null
          and (any(.status.conditions[]?; .type == "Ready" and .status == "True") | not)
          and (.status.containerStatuses[0].restartCount // 0) == 0
          and .metadata.labels["kwok.yurtadm.io/broken"] == null
          and (any(.spec.containers[].image; contains("missing") or contains("crash") or contains("stuck")) | not)
          and (any(.spec.volumes[]?.image.reference // ""; contains("missing")) | not)
  delay:
    durationMilliseconds: 0
    durationFrom:
      jq:
        expression: '[.spec.containers[].image | capture("slow-(?<d>[0-9]+m?s)").d][0] // "0s"'
  steps:
  - patch:
      subresource: status
      root: status
      type: strategic
      template: |
        {{ $now := Now | Quote }}
        phase: Running
        startTime: {{ with .status.startTime }}{{ Quote . }}{{ else }}{{ $now }}{{ end }}
        conditions:
        - {type: ContainersReady, status: "True", lastTransitionTime: {{ $now }}}
        - {type: Ready, status: "True", lastTransitionTime: {{ $now }}}
        containerStatuses:
        {{ range .spec.containers }}
        - name: {{ .name | Quote }}
          image: {{ .image | Quote }}
          ready: true
          restartCount: 0
          state: {running: {startedAt: {{ $now }}}}
        {{ end }}
---
# The pod runs, but its readiness probe never passes.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-stuck}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - jq:
        operator: In
        values: ["true"]
        key: |
          .metadata.deletionTimestamp == null and .status.containerStatuses == null
          and any(.spec.containers[].image; contains("stuck"))
  steps:
  - patch:
      subresource: status
      root: status
      type: strategic
      template: |
        {{ $now := Now | Quote }}
        phase: Running
        startTime: {{ with .status.startTime }}{{ Quote . }}{{ else }}{{ $now }}{{ end }}
        conditions:
        - {type: ContainersReady, status: "False", lastTransitionTime: {{ $now }}}
        - {type: Ready, status: "False", lastTransitionTime: {{ $now }}}
        containerStatuses:
        {{ range .spec.containers }}
        - name: {{ .name | Quote }}
          image: {{ .image | Quote }}
          ready: false
          restartCount: 0
          state: {running: {startedAt: {{ $now }}}}
        {{ end }}
---
# A kubelet reports a failed image volume on the containers too.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-pull-fails}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - jq:
        operator: In
        values: ["true"]
        key: |
          .metadata.deletionTimestamp == null and .status.containerStatuses == null
          and any(.spec.containers[].image, (.spec.volumes[]?.image.reference // ""); contains("missing"))
  steps:
  - patch:
      subresource: status
      root: status
      type: strategic
      template: |
        {{ $now := Now | Quote }}
        phase: Pending
        startTime: {{ with .status.startTime }}{{ Quote . }}{{ else }}{{ $now }}{{ end }}
        conditions:
        - {type: ContainersReady, status: "False", lastTransitionTime: {{ $now }}}
        - {type: Ready, status: "False", lastTransitionTime: {{ $now }}}
        containerStatuses:
        {{ range .spec.containers }}
        - name: {{ .name | Quote }}
          image: {{ .image | Quote }}
          ready: false
          restartCount: 0
          state: {waiting: {reason: ImagePullBackOff, message: the registry has no such image}}
        {{ end }}
---
# A crash loop: at once, or for a flaky pod two seconds after it became ready.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-crash}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - jq:
        operator: In
        values: ["true"]
        key: |
          .metadata.deletionTimestamp == null and (.status.containerStatuses[0].restartCount // 0) == 0
          and (.metadata.labels["kwok.yurtadm.io/broken"] != null
            or any(.spec.containers[].image; contains("crash"))
            or (any(.spec.containers[].image; contains("flaky")) and any(.status.conditions[]?; .type == "Ready" and .status == "True")))
  delay:
    durationMilliseconds: 0
    durationFrom:
      jq:
        expression: 'if any(.spec.containers[].image; contains("flaky")) then "2s" else "0s" end'
  steps:
  - patch:
      subresource: status
      root: status
      type: strategic
      template: |
        {{ $now := Now | Quote }}
        phase: Running
        startTime: {{ with .status.startTime }}{{ Quote . }}{{ else }}{{ $now }}{{ end }}
        conditions:
        - {type: ContainersReady, status: "False", lastTransitionTime: {{ $now }}}
        - {type: Ready, status: "False", lastTransitionTime: {{ $now }}}
        containerStatuses:
        {{ range .spec.containers }}
        - name: {{ .name | Quote }}
          image: {{ .image | Quote }}
          ready: false
          restartCount: 5
          state: {waiting: {reason: CrashLoopBackOff}}
          lastState: {terminated: {exitCode: 1, reason: Error, finishedAt: {{ $now }}}}
        {{ end }}
---
# The kubelet confirms that a pod has stopped.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-stop}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - jq:
        operator: In
        values: ["true"]
        key: |
          (.metadata.deletionGracePeriodSeconds // 0) > 0
  delay:
    durationMilliseconds: 0
    durationFrom:
      jq:
        expression: '[.spec.containers[].image | capture("linger-(?<d>[0-9]+m?s)").d][0] // "0s"'
  steps:
  - delete: true
