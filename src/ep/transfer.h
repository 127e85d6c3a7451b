// ORT's copier. The tensors' memory alone decides how a copy is made, never a session.
#ifndef BROLLY_EP_TRANSFER_H_
#define BROLLY_EP_TRANSFER_H_

#include "src/ep/factory.h"

brolly_status_t brolly_transfer_create(brolly_factory_t* factory,
                                       OrtDataTransferImpl** out_transfer);

#endif  // BROLLY_EP_TRANSFER_H_
