---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: pacepolicies.apps.yurtadm.io
spec:
  group: apps.yurtadm.io
  names:
    kind: PacePolicy
    listKind: PacePolicyList
    plural: pacepolicies
    shortNames:
    - pace
    singular: pacepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetRef.kind
      name: Kind
      type: string
    - jsonPath: .spec.targetRef.name
      name: Target
      type: string
    - jsonPath: .status.ramp.wave
      name: Wave
      type: integer
    - jsonPath: .status.gated
      name: Gated
      type: integer
    - jsonPath: .status.starting
      name: Starting
      type: integer
    - jsonPath: .status.available
      name: Available
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          PacePolicy makes the new pods of a Deployment or DaemonSet start slowly and then speed up. It uses a
          scheduling gate, and never modifies the workload's spec. Deleting it ungates every pod.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec selects the workload and limits how fast its pods start.
            properties:
              maxStarting:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  MaxStarting is how many pods may be ungated and not yet available: a count or a percentage. By
                  default only the waves limit them.
                maxLength: 4
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a count of at least 1, or a percentage from 1%
                    to 100%
                  rule: 'type(self) == int ? self >= 1 && self <= 1000000 : self.matches(''^(100|[1-9][0-9]?)%$'')'
              targetRef:
                description: TargetRef refers to the workload, in this namespace.
                properties:
                  kind:
                    description: Kind is Deployment or DaemonSet.
                    enum:
                    - Deployment
                    - DaemonSet
                    type: string
                  name:
                    description: Name is the workload's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - kind
                - name
                type: object
                x-kubernetes-validations:
                - message: targetRef cannot change; delete this object and create
                    another
                  rule: self == oldSelf
              waves:
                description: Waves are the steps in which new pods start. Pods that
                  remain after the last one form an additional wave.
                items:
                  description: PaceWave is one step of a paced start.
                  properties:
                    maxStarting:
                      anyOf:
                      - type: integer
                      - type: string
                      description: MaxStarting overrides the policy's limit during
                        this wave.
                      maxLength: 4
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a count of at least 1, or a percentage from
                          1% to 100%
                        rule: 'type(self) == int ? self >= 1 && self <= 1000000 :
                          self.matches(''^(100|[1-9][0-9]?)%$'')'
                    soak:
                      description: Soak is how long the wave's pods must stay available
                        before the next wave begins, such as 1m.
                      maxLength: 32
                      pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                      type: string
                    upTo:
                      anyOf:
                      - type: integer
                      - type: string
                      description: |-
                        UpTo is how many pods have started when this wave ends, including those of earlier waves: a count or
                        a percentage.
                      maxLength: 4
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a count of at least 1, or a percentage from
                          1% to 100%
                        rule: 'type(self) == int ? self >= 1 && self <= 1000000 :
                          self.matches(''^(100|[1-9][0-9]?)%$'')'
                  required:
                  - upTo
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
            required:
            - targetRef
            type: object
            x-kubernetes-validations:
            - message: set maxStarting, waves or both
              rule: has(self.maxStarting) || (has(self.waves) && size(self.waves)
                > 0)
          status:
            default:
              observedGeneration: -1
            description: Status shows how many pods are waiting, and why.
            properties:
              available:
                description: Available is how many pods are available.
                format: int32
                type: integer
              baseline:
                description: |-
                  Baseline is how many pods the workload had before the current ramp. Up to that number, a new pod
                  replaces one that is gone, and is ungated immediately.
                format: int32
                type: integer
              conditions:
                description: Conditions are Ready, Reconciling and Stalled, as kstatus
                  defines them.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              gated:
                description: Gated is how many pods still have the scheduling gate.
                format: int32
                type: integer
              message:
                description: Message describes what the gated pods are waiting for,
                  or why pods are not gated.
                type: string
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              ramp:
                description: Ramp is the scale-up or update that is being paced, if
                  any.
                properties:
                  id:
                    description: ID identifies the ramp in an annotation of the pods
                      that it has ungated.
                    type: string
                  soakingSince:
                    description: SoakingSince is when the current wave's soak started.
                    format: date-time
                    type: string
                  template:
                    description: Template is a digest of the workload's pod template.
                      A new template starts a new ramp.
                    type: string
                  wave:
                    description: Wave is the current wave, counted from 1.
                    format: int32
                    type: integer
                required:
                - id
                - template
                - wave
                type: object
              starting:
                description: Starting is how many pods of the ramp are ungated and
                  not yet available.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a PacePolicy's name is a label value, so it has at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
