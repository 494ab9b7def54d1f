---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: nodepools.apps.openyurt.io
spec:
  group: apps.openyurt.io
  names:
    kind: NodePool
    listKind: NodePoolList
    plural: nodepools
    shortNames:
    - np
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .status.readyNodeNum
      name: ReadyNodes
      type: integer
    - jsonPath: .status.unreadyNodeNum
      name: NotReadyNodes
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: 'NodePool is a group of nodes: those whose label apps.openyurt.io/nodepool
          holds its name.'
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
            default: {}
            description: Spec defines what the pool's nodes have in common.
            properties:
              annotations:
                additionalProperties:
                  type: string
                description: Annotations are applied to each of the pool's nodes.
                type: object
              hostNetwork:
                description: HostNetwork indicates to OpenYurt's components that the
                  pool has no pod network. yurtadm does not read it.
                type: boolean
              labels:
                additionalProperties:
                  type: string
                description: Labels are applied to each of the pool's nodes.
                type: object
              taints:
                description: Taints are applied to each of the pool's nodes.
                items:
                  description: |-
                    The node this Taint is attached to has the "effect" on
                    any pod that does not tolerate the Taint.
                  properties:
                    effect:
                      description: |-
                        Required. The effect of the taint on pods
                        that do not tolerate the taint.
                        Valid effects are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: Required. The taint key to be applied to a node.
                      type: string
                    timeAdded:
                      description: TimeAdded represents the time at which the taint
                        was added.
                      format: date-time
                      type: string
                    value:
                      description: The taint value corresponding to the taint key.
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              type:
                default: Edge
                description: Type is Edge, the default, or Cloud.
                enum:
                - Edge
                - Cloud
                type: string
            type: object
          status:
            description: Status counts the pool's nodes.
            properties:
              nodes:
                description: Nodes lists the pool's nodes.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              readyNodeNum:
                description: ReadyNodeNum is how many of the pool's nodes are Ready.
                format: int32
                type: integer
              unreadyNodeNum:
                description: UnreadyNodeNum is how many are not.
                format: int32
                type: integer
            type: object
        type: object
        x-kubernetes-validations:
        - message: a pool's name is a label value, so it has at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
