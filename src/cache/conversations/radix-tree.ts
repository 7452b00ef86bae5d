/** Anything with a symbol at each position. Past its end, the symbol is undefined. */
export interface Sequence {
  symbolAt(position: number): unknown
}

abstract class Node {
  parent: Branch | undefined = undefined
  /** Its key among its parent's children. */
  symbol: unknown = undefined
}

export class Leaf<T extends Sequence> extends Node {
  readonly value: T

  constructor(value: T) {
    super()
    this.value = value
  }
}

/** All sequences under a branch are equal before its position. */
class Branch extends Node {
  readonly position: number
  readonly children: Map<unknown, Node> = new Map()

  constructor(position: number) {
    super()
    this.position = position
  }

  attach(symbol: unknown, child: Node): void {
    child.parent = this
    child.symbol = symbol
    this.children.set(symbol, child)
  }
}

/**
 * A PATRICIA tree. It looks only at the positions where its sequences differ, so a long prefix that all of them share
 * costs nothing. What it finds is a candidate, which the caller then compares in full.
 */
export class RadixTree<T extends Sequence> {
  #root: Node | undefined

  get isEmpty(): boolean {
    return this.#root === undefined
  }

  /** A leaf with the longest prefix in common with `sequence`. */
  nearest(sequence: Sequence): Leaf<T> | undefined {
    let node = this.#root
    while (node instanceof Branch) {
      const { children, position } = node
      node = children.get(sequence.symbolAt(position)) ?? children.get(undefined) ?? children.values().next().value
    }
    return node as Leaf<T> | undefined
  }

  /** `position` is where the leaf first differs from the nearest one. */
  insert(leaf: Leaf<T>, nearest: Leaf<T> | undefined, position: number): void {
    if (!nearest) {
      this.#root = leaf
      return
    }
    let node: Node = nearest
    while (node.parent && node.parent.position > position) node = node.parent
    let branch = node.parent
    if (branch?.position !== position) {
      branch = new Branch(position)
      this.#replace(node, branch)
      branch.attach(nearest.value.symbolAt(position), node)
    }
    const symbol = leaf.value.symbolAt(position)
    // Of two that cannot be told apart, the newer is the one to be found.
    const equal = branch.children.get(symbol)
    if (equal) branch.attach(equal, equal)
    branch.attach(symbol, leaf)
  }

  delete({ parent, symbol }: Leaf<T>): void {
    if (!parent) {
      this.#root = undefined
      return
    }
    parent.children.delete(symbol)
    if (parent.children.size === 1) this.#replace(parent, parent.children.values().next().value as Node)
  }

  #replace({ parent, symbol }: Node, node: Node): void {
    node.parent = parent
    if (parent) parent.attach(symbol, node)
    else this.#root = node
  }
}
