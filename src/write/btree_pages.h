/*
 * Which pages a search of a B-tree would read, found without reading them. The server's own search
 * always goes on to the leaf.
 *
 * The answers are guesses, since the tree can change at any moment. The caller has a snapshot,
 * which keeps a page that has been deleted meanwhile from being used again.
 */
#ifndef SA_BTREE_PAGES_H
#define SA_BTREE_PAGES_H

#include "access/nbtree.h"

/* The arrays have an element for each column of the index. */
extern BTScanInsert sa_btree_key(Relation index, Datum *values, bool *nulls);

/* The last leaf that can hold the key. Returns InvalidBlockNumber if it cannot tell. */
extern BlockNumber sa_btree_leaf(Relation index, Relation table, BTScanInsert key);

/* Reads that leaf for the table's last page with the key. Returns InvalidBlockNumber for none. */
extern BlockNumber sa_btree_table_page(Relation index, BlockNumber leaf, BTScanInsert key);

#endif
